#include "analyzer/training/pull_back.h"

#include <ranges>
#include <utility>

#include "analyzer/training/calls.h"

namespace layerdiff {
namespace {

// Calls visit(place in the storage, place in logical order) for each element.
void for_each_element(const Geometry& geometry, const auto& visit) {
  const uint64_t width = info(geometry.dtype).size;
  for_each_run(geometry, [&](uint64_t strided, uint64_t dense, uint64_t bytes) {
    for (uint64_t index = 0; index < bytes / width; ++index)
      visit(strided / width + index, dense / width + index);
  });
}

}  // namespace

TrueGradients::TrueGradients(const TrainingStep& step, LazyEngine& engine, bool in_float32)
    : step_(step), engine_(engine), in_float32_(in_float32) {
  for (const auto& [root, first_node] : step_.passes) {
    const std::vector<Tensor> results = root != nullptr ? outputs_of(*root) : std::vector<Tensor>();
    if (results.empty() || first_node->gradients.empty()) continue;
    const auto seed = readable_values(*step_.program, first_node->gradients[0].tensor);
    if (seed && real_count(*seed) == results[0].geometry.numel()) add(results[0], *seed);
  }
  for (const Operator* op : step_.forward | std::views::reverse) {
    if (pull_through(*op)) continue;
    obstacle_ = op;
    return;
  }
}

void TrueGradients::add(const Tensor& tensor, const Array& gradient) {
  if (real_count(gradient) != tensor.geometry.numel()) cannot_run();
  std::vector<double>& sums = by_snapshot_[tensor.snapshot];
  sums.resize(std::max<size_t>(
      sums.size(), step_.program->trace.snapshots[tensor.snapshot].bytes / info(tensor.geometry.dtype).size));
  const Array numbers = to_doubles(gradient);
  const std::span<const double> values = doubles(numbers);
  for_each_element(tensor.geometry, [&](size_t stored, size_t logical) { sums[stored] += values[logical]; });
}

// What the write left alone goes on to the snapshot before it.
Array TrueGradients::take(const Tensor& written) {
  auto entry = by_snapshot_.extract(written.snapshot);
  if (!entry) return {};
  std::vector<double>& sums = entry.mapped();
  if (written.geometry.span().end > sums.size() * info(written.geometry.dtype).size) cannot_run();
  Array gradient = make_array(DType::kFloat64, written.geometry.shape);
  const std::span<double> values = doubles(gradient);
  for_each_element(written.geometry,
                   [&](size_t stored, size_t logical) { values[logical] = std::exchange(sums[stored], 0); });
  if (const SnapshotId base = step_.program->trace.snapshots[written.snapshot].base; base != 0) {
    std::vector<double>& earlier = by_snapshot_[base];
    earlier.resize(std::max(earlier.size(), sums.size()));
    std::transform(sums.begin(), sums.end(), earlier.begin(), earlier.begin(), std::plus<>());
  }
  return gradient;
}

bool TrueGradients::pull_through(const Operator& op) try {
  if (op.tracking.operands == 0 || op.threw) return true;
  std::vector<Array> gradients;
  for (const Tensor& output : outputs_of(op))
    gradients.push_back(std::ranges::count(op.written, output) > 0 ? take(output) : Array());
  if (std::ranges::none_of(gradients, [](const Array& gradient) { return gradient.data != nullptr; }))
    return true;

  for (const auto& [operand, gradient] : pulled_back(step_, op, gradients, engine_, in_float32_))
    add(operand, gradient);
  return true;
} catch (const std::runtime_error&) {
  return false;
}

Array TrueGradients::of(const Slot& slot) const {
  Array gradient = make_zeros(DType::kFloat64, slot.geometry.shape);
  const std::span<double> values = doubles(gradient);
  for (const auto& [snapshot, sums] : by_snapshot_) {
    if (step_.program->trace.snapshots[snapshot].storage != slot.storage ||
        slot.geometry.span().end > sums.size() * info(slot.geometry.dtype).size)
      continue;
    for_each_element(slot.geometry, [&, &stored_sums = sums](size_t stored, size_t logical) {
      values[logical] += stored_sums[stored];
    });
  }
  return gradient;
}

}  // namespace layerdiff
