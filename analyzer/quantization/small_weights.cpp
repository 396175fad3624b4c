// An ONNX quantiser rounds biases and gains too. They are found by being within half a step of the other
// side's.
#include "analyzer/quantization/edits.h"
#include "analyzer/quantization/sources.h"
#include "analyzer/tensor/metrics.h"

namespace layerdiff {
namespace {

bool is_within_half_a_step(const Grid& grid, const Array& exact, const Array& rounded) {
  const auto wanted = doubles(exact), got = doubles(rounded);
  bool holds = true;
  for (int64_t block = 0; block < grid.blocks.count() && holds; ++block) {
    const double allowed = grid.levels[block].step * (1 + 2 * kRoundingSlack) / 2;
    grid.blocks.for_each_in(block, [&](int64_t at) {
      holds &= std::abs(wanted[at] - got[at]) <= allowed + kFoldingError * std::abs(wanted[at]);
    });
  }
  return holds;
}

}  // namespace

void restore_small_weights(const Program& program, const Program& other, Edits& edits) {
  std::optional<WeightSources> sources;
  for (const auto& [snapshot, quantization] : program.trace.quantized) {
    const Tensor& tensor = quantization.tensor;
    const auto given = edits.values.lower_bound({snapshot, {DType::kUInt8}});
    const NodeId node = program.view(tensor);
    if (!program.writes(node).empty() || program.parameter(node) == nullptr ||
        (given != edits.values.end() && given->first.snapshot == snapshot))
      continue;
    const auto grid = recorded_grid(program, tensor);
    const auto rounded = grid ? readable_values(program, tensor) : std::nullopt;
    if (!grid || !rounded || is_complex(rounded->dtype)) continue;
    if (!sources) sources.emplace(other);
    std::optional<Array> best;
    for (const Array& exact : sources->of_size(numel(*rounded))) {
      if (comparable(exact, *rounded) && is_within_half_a_step(*grid, exact, to_doubles(*rounded)) &&
          (!best || deviation(exact, *rounded) < deviation(*best, *rounded)))
        best = exact;
    }
    if (!best || deviation(*best, *rounded) == 0) continue;
    edits.values[tensor] = [values = *best] { return values; };
    edits.roundings.push_back({tensor, scheme_of(*grid, Scheme::kWeights)});
  }
}

}  // namespace layerdiff
