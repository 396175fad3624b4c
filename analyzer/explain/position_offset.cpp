#include "analyzer/explain/hypotheses.h"
#include "analyzer/judge/recipe.h"

namespace layerdiff {
namespace {

// Position ids that are shifted.
std::optional<Explanation> shifted_indices(Suspect& suspect) {
  const bool counts = suspect.reference_steps.size() == 1 &&
                      suspect.reference.steps[suspect.reference_steps[0]].is(Op::kCounts);
  if ((is_inexact(suspect.wanted()->dtype) && !counts) || suspect.link.role == LinkRole::kAfterwards)
    return std::nullopt;
  const auto offset = constant_offset(*suspect.wanted(), *suspect.got());
  if (!offset) return std::nullopt;
  return shifted_positions(doubles(to_doubles(*suspect.wanted()))[0], *offset, Proof());
}

// The same table or tensor, sliced from another place.
std::optional<Explanation> shifted_slice(Suspect& suspect, NodeId wanted, NodeId got, StepId reader) {
  Tensor moved = suspect.reference.tensor(wanted);
  const int64_t shift = suspect.candidate.geometry(got).offset - moved.geometry.offset;
  moved.geometry.offset += shift;
  if (shift == 0 || !moved.geometry.fits(suspect.reference.snapshot(wanted).bytes)) return std::nullopt;

  const NodeId node = suspect.reference.view(moved);
  const auto held = suspect.regions.reference.frontier.find(wanted);
  std::optional<Array> values = readable_values(suspect.reference, node);
  if (held != suspect.regions.reference.frontier.end()) {
    const Link& holder = suspect.links[held->second];
    const Geometry& whole = suspect.reference.geometry(holder.reference);
    values = readable_values(suspect.candidate, holder.candidate);
    if (!values || holder.misshapen || !covers(whole, moved.geometry)) return std::nullopt;
    values = project(*values, whole, moved.geometry);
  }
  const auto proof =
      values ? suspect.reference_reproduces({.values = {{wanted, widened(*values)}}}) : std::nullopt;
  if (!proof) return std::nullopt;

  int64_t row = 1;
  for (const int64_t stride : moved.geometry.strides) {
    if (stride > row && shift % stride == 0 && stride <= moved.geometry.shape.back()) row = stride;
  }
  return Explanation{Cause::kArgument, mistake::ShiftedSlice{shift / row, row > 1}, proof, false, reader};
}

}  // namespace

Explanation shifted_positions(double first, double offset, Proof proof) {
  return {.cause = Cause::kArgument,
          .what = mistake::ShiftedPositions{first, offset},
          .proof = proof,
          .spreads = true};
}

std::optional<Explanation> position_offset(Suspect& suspect) {
  if (suspect.wanted() == nullptr || suspect.got() == nullptr) return std::nullopt;
  if (auto explanation = shifted_indices(suspect)) return explanation;
  if (suspect.regions.reference.steps.empty() && suspect.regions.candidate.steps.empty()) {
    return shifted_slice(suspect, suspect.link.reference, suspect.link.candidate, kNone);
  }
  for (const auto& [step, other] : paired_steps(suspect)) {
    for (const Operand& weight : suspect.reference.steps[step].operands) {
      const Operand* counterpart =
          weight.is_weight ? counterpart_weight(suspect.pair, suspect.matching, step, weight, other).first
                           : nullptr;
      if (counterpart == nullptr) continue;
      const Parameter* table = suspect.reference.parameter(weight.node);
      if (table == nullptr || table->tensor.geometry.numel() == suspect.reference.numel(weight.node))
        continue;
      if (auto explanation = shifted_slice(suspect, weight.node, counterpart->node, step)) return explanation;
    }
  }
  return std::nullopt;
}

}  // namespace layerdiff
