// A compiled model does not check its input, and takes it to be as it was on export.
#include <algorithm>
#include <ranges>

#include "analyzer/explain/hypotheses.h"
#include "common/compiled_model.h"

namespace layerdiff {
namespace {

bool is_compiled(const Program& program, const Run* run) {
  return run != nullptr && program.trace.modules[run->module].type == kCompiledModelType;
}

// Contiguous, channels last, or like the reference's input.
std::set<Shape> likely_strides(const Geometry& given, const Geometry& reference) {
  std::set<Shape> strides{Geometry::contiguous(given.dtype, given.shape).strides};
  if (const Shape& size = given.shape; size.size() == 4)
    strides.insert({size[1] * size[2] * size[3], 1, size[3] * size[1], size[1]});
  if (reference.shape == given.shape) strides.insert(reference.strides);
  strides.erase(given.strides);
  return strides;
}

Tensor first_samples(Tensor batch, int64_t count) {
  batch.geometry.shape[0] = count;
  return batch;
}

}  // namespace

std::optional<Explanation> misread_input(Suspect& suspect) {
  const Program& candidate = suspect.candidate;
  if (!is_compiled(candidate, candidate.run_of(suspect.run_pair.candidate_entry))) return std::nullopt;
  for (const size_t index : suspect.regions.frontier_links()) {
    const Link& input = suspect.links[index];
    if (input.role != LinkRole::kInput || input.misshapen) continue;
    const Geometry& given = candidate.geometry(input.candidate);
    for (const Shape& strides : likely_strides(given, suspect.reference.geometry(input.reference))) {
      Tensor read = candidate.tensor(input.candidate);
      read.geometry.strides = strides;
      const auto values = read.geometry.fits(candidate.snapshot(input.candidate).bytes)
                              ? readable_values(candidate, candidate.view(read))
                              : std::nullopt;
      const auto proof =
          values ? suspect.reference_reproduces(
                       {.values = {{input.reference,
                                    reshaped(widened(*values), suspect.reference.shape(input.reference))}}})
                 : std::nullopt;
      if (!proof) continue;
      return Explanation{
          .cause = Cause::kLayout,
          .what = mistake::MisreadInput{given, read.geometry},
          .proof = proof,
          .at_input = true,
          .spreads = true,
          .tensors = {{{given.dtype, given.shape, strides}, {given.dtype, given.shape, given.strides}}}};
    }
  }
  return std::nullopt;
}

std::optional<Explanation> fixed_batch(const Bench& bench, const RunPair& run_pair) {
  const Program &reference = bench.reference, &candidate = bench.candidate;
  const Run &wanted = *run_pair.run, *got = candidate.run_of(run_pair.candidate_entry);
  if (got == nullptr || !(run_pair.part || is_compiled(candidate, got)) || !got->inputs_announced ||
      !got->outputs_announced || wanted.inputs.empty() || wanted.outputs.empty() || got->inputs.empty() ||
      got->outputs.empty())
    return std::nullopt;
  const NodeId meant = wanted.outputs[0].node, returned = got->outputs[0].node;
  const Shape &input = reference.shape(wanted.inputs[0].node), &whole = reference.shape(meant),
              &other = candidate.shape(returned);
  if (input.empty() || whole.empty() || other.empty() || input != candidate.shape(got->inputs[0].node) ||
      whole[0] != input[0] || other[0] == whole[0] || other[0] == 0 ||
      !std::ranges::equal(whole | std::views::drop(1), other | std::views::drop(1)))
    return std::nullopt;
  const int64_t shared = std::min(whole[0], other[0]);
  const Proof proof{Proof::kObserved,
                    bench.pair.deviation(reference.view(first_samples(reference.tensor(meant), shared)),
                                         candidate.view(first_samples(candidate.tensor(returned), shared)))};
  if (proof.residual > output_allowance(precision_of(candidate.dtype(returned)))) return std::nullopt;
  return Explanation{.cause = Cause::kInputShape,
                     .what = mistake::FixedBatch{whole[0], other[0]},
                     .proof = proof,
                     .at_input = true,
                     .spreads = true,
                     .tensors = {{{reference.dtype(meant), whole}, {candidate.dtype(returned), other}}}};
}

}  // namespace layerdiff
