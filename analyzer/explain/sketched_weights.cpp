// Weights that a sketch knows only by their digest, and that the candidate holds nowhere.
#include "analyzer/explain/hypotheses.h"
#include "analyzer/judge/recipe.h"
#include "analyzer/tensor/digest.h"

namespace layerdiff {

std::optional<Explanation> weights_not_in_sketch(Suspect& suspect) {
  const Program& reference = suspect.reference;
  if (!reference.trace.is_sketch) return std::nullopt;
  Changes changes;
  mistake::Weights wrong;
  StepId first = kNone;
  for (const auto& [id, other] : suspect.pairs) {
    for (const Operand& weight : reference.steps[id].operands) {
      if (!weight.is_weight || reference.has_values(weight.node)) continue;
      const auto [counterpart, is_transposed] =
          counterpart_weight(suspect.pair, suspect.matching, id, weight, other);
      const auto offered = counterpart != nullptr ? suspect.candidate_value(counterpart->node) : std::nullopt;
      const Digest* digest = find_digest(reference.store(), reference.tensor(weight.node));
      if (!offered || digest == nullptr || numel(*offered) != reference.numel(weight.node)) continue;
      const Array& values = changes.values[weight.node] =
          reshaped(is_transposed ? transposed(*offered) : *offered, reference.shape(weight.node));
      // It may be missing only for sharing a piece with one that differs.
      const auto off = estimate(*digest, reference.geometry(weight.node), values);
      if (off && off->deviation <= kMomentNoise) continue;
      wrong.weights.push_back(
          {weight_name(reference, id, weight.node), WeightRelation::kNotInSketch, off ? off->rel_l2 : 0});
      if (first == kNone) first = id;
    }
  }
  const auto proof = wrong.weights.empty() ? std::nullopt : suspect.reference_reproduces(changes);
  return proof ? std::optional(Explanation{Cause::kWeights, wrong, proof, first}) : std::nullopt;
}

}  // namespace layerdiff
