#include "analyzer/judge/slices.h"

#include "recorder/error.h"

namespace layerdiff {
namespace {

int64_t largest_in(const Program& program, const Region& region) {
  int64_t largest = program.numel(region.result);
  for (const NodeId node : region.frontier | std::views::keys)
    largest = std::max(largest, program.numel(node));
  for (const StepId id : region.steps) largest = std::max(largest, program.numel(program.result(id)));
  return largest;
}

}  // namespace

std::vector<RowRange> first_slices(const Trial& whole) {
  const Shape& shape = whole.reference.shape(whole.link.reference);
  const int64_t largest = std::max(largest_in(whole.reference, whole.regions.reference),
                                   largest_in(whole.candidate, whole.regions.candidate));
  std::vector<RowRange> slices;
  if (largest <= kLargeElements || whole.link.misshapen ||
      shape != whole.candidate.shape(whole.link.candidate))
    return slices;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    const int64_t count = std::max<int64_t>(shape[dim] / (largest / kSliceElements), 1);
    if (count < shape[dim]) slices.push_back({shape, dim, 0, count});
  }
  // Leading dimensions are the quickest to read, if they have enough rows.
  std::ranges::stable_partition(
      slices, [&](const RowRange& rows) { return largest / shape[rows.dim] <= kLargeElements; });
  return slices;
}

std::optional<RowRange> next_slice(const RowRange& rows) {
  const int64_t first = rows.first + rows.count, left = rows.whole[rows.dim] - first;
  return left > 0 ? std::optional(RowRange{rows.whole, rows.dim, first, std::min(rows.count, left)})
                  : std::nullopt;
}

bool keeps_rows_apart(Trial& slice, Side side) try {
  const Program& program = slice.program(side);
  const Region& region = slice.region(side);
  const auto own = [&](NodeId node) {
    return read_widened(program.store(),
                        region.weights.contains(node) ? program.tensor(node) : slice.taken(program, node));
  };
  const auto is_recorded = [&](const Array* replayed, const Array* recorded) {
    return replayed != nullptr && recorded != nullptr && replayed->shape == recorded->shape &&
           deviation(*replayed, *recorded) <= kernel_allowance(program, region, slice.precision);
  };
  if (side == Side::kCandidate) return is_recorded(slice.said(), slice.recorded());
  StepResults results;
  const auto replayed = Replay{program, region, slice.engine, own}.run(region.result, {}, results);
  const Array recorded = own(region.result);
  return is_recorded(std::get_if<Array>(&replayed), &recorded);
} catch (const DamagedTrace&) {
  return false;  // the program remembers the damage for the report
}

}  // namespace layerdiff
