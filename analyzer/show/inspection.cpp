#include "analyzer/show/inspection.h"

#include <fmt/format.h>

#include "recorder/error.h"

namespace layerdiff {
namespace {

constexpr int64_t kMostValues = 1'000'000;

void check_fit(const Item& item, const Slice& slice, const Shape& shape) {
  int64_t count = 1;
  for (const IndexRange& range : slice.ranges(shape)) count *= range.count;
  if (count <= kMostValues) return;
  throw Error(
      fmt::format("that slice of {} has {} values, and show prints at most {}; narrow it, or use "
                  "`layerdiff export`",
                  item.name, count, kMostValues));
}

Inspection inspect_values(const Item& item, const Array& values, const std::optional<Slice>& slice) {
  Inspection result{item, statistics_of(values), values.shape,
                    make_array(values.dtype, {std::min(kFirstValues, numel(values))})};
  std::copy_n(values.data.get(), bytes_of(result.first).size(), result.first.data.get());
  if (slice) result.excerpt = {slice->of(values), slice->ranges(values.shape)};
  return result;
}

bool is_flat(const Item& item) { return item.is_flat || item.geometry.shape.size() == 1; }

bool elements_correspond(const Item& reference, const Item& candidate, bool is_aligned) {
  const Geometry &a = reference.geometry, &b = candidate.geometry;
  return a.numel() == b.numel() && is_complex(a.dtype) == is_complex(b.dtype) &&
         (is_aligned || is_flat(reference) || is_flat(candidate) || squeezed(a.shape) == squeezed(b.shape));
}

}  // namespace

Shape Excerpt::index_in_whole(int64_t position) const {
  Shape index(ranges.size());
  for (size_t dim = ranges.size(); dim-- > 0; position /= ranges[dim].count)
    index[dim] = ranges[dim].first + position % ranges[dim].count * ranges[dim].step;
  return index;
}

Inspection inspect(const Item& item, const std::optional<Slice>& slice) {
  if (slice) check_fit(item, *slice, item.geometry.shape);
  return item.read ? inspect_values(item, item.read().array, slice) : Inspection{item};
}

SideBySide inspect(const ItemPair& pair, const std::optional<Slice>& slice) {
  const auto &reference = pair.reference, &candidate = pair.candidate;
  if (reference && candidate && reference->read && candidate->read &&
      elements_correspond(*reference, *candidate, pair.is_aligned)) {
    const Shape& shape =
        (is_flat(*reference) && !is_flat(*candidate) ? *candidate : *reference).geometry.shape;
    if (slice) check_fit(*reference, *slice, shape);
    const Array wanted = reshaped(reference->read().array, shape),
                got = reshaped(candidate->read().array, shape);
    return {inspect_values(*reference, wanted, slice), inspect_values(*candidate, got, slice),
            measure(wanted, got)};
  }
  SideBySide result;
  if (reference) result.reference = inspect(*reference, slice);
  if (candidate) result.candidate = inspect(*candidate, slice);
  return result;
}

}  // namespace layerdiff
