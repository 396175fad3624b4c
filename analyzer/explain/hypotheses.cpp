#include "analyzer/explain/hypotheses.h"

#include <algorithm>

#include "recorder/error.h"

namespace layerdiff {
namespace {

// The most specific come first: a transposed weight is also a rearrangement, and any mistake is "other
// steps".
constexpr Hypothesis* kHypotheses[] = {
    received_from_ranks,
    other_prompt,
    wrong_token,
    input_fault,
    misread_input,
    other_loop_count,
    wrong_output,
    other_rows,
    training_mode,
    overwritten_tensor,
    non_finite,
    kernel_fault,
    other_convention,
    other_padding,
    kept_state,
    position_offset,
    other_rotary_base,
    other_rotary_scaling,
    wrong_folded_norm,
    wrong_gain,
    wrong_weights,
    weights_not_in_sketch,
    misread_mask,
    other_window,
    written_out_attention_fault,
    wrong_argument,
    unproved_argument,
    wrong_tensor_argument,
    wrong_output_shape,
    exchanged_layers,
    reordered_rows,
    fused_attention_fault,
    other_attention_split,
    batch_for_sequence,
    rotary_fault,
    view_for_permute,
    lazy_conjugation,
    wrong_layout,
    missing_batch_dimension,
    other_fill,
    guessed_argument,
    missing_or_extra_step,
    missing_span,
    exchanged_operands,
    other_tensor_read,
    different_steps,
};

// A NaN, or values in another order, show the kind of fault. A later hypothesis may prove what leads to it.
bool is_symptom(const Explanation& explanation) {
  return !explanation.proof &&
         (explanation.cause == Cause::kNonFinite || explanation.cause == Cause::kLayout);
}

Explanation leading_to(const Explanation& symptom, Explanation proved) {
  proved.reorders = proved.cause != Cause::kLayout && symptom.cause == Cause::kLayout;
  proved.cause = symptom.cause;
  if (const auto* birth = std::get_if<mistake::NonFinite>(&symptom.what)) proved.sequel = *birth;
  return proved;
}

}  // namespace

Explanation first_that_fits(Suspect& suspect) {
  std::optional<Explanation> symptom;
  for (Hypothesis* hypothesis : kHypotheses) {
    try {
      const auto found = hypothesis(suspect);
      if (!found || (symptom && !found->proof)) continue;
      if (symptom && found->cause == Cause::kKernel) break;  // which only says the same again
      if (symptom) return leading_to(*symptom, *found);
      if (!is_symptom(*found)) return with_non_finite_sequel(suspect, *found);
      symptom = found;
    } catch (const DamagedTrace&) {
      continue;  // the finding stands without this hypothesis, and the report names the damage
    }
  }
  if (symptom) return *symptom;
  const std::vector<StepId> span = unexplained_steps(suspect);
  const bool is_fused = suspect.candidate_steps.empty() && suspect.regions.candidate.frontier.empty() &&
                        suspect.candidate.parameter(suspect.link.candidate) == nullptr;
  return {
      .what = mistake::Unknown{names_of(suspect.reference, span.empty() ? suspect.reference_steps : span),
                               is_fused ? std::nullopt
                                        : std::optional(names_of(suspect.candidate, suspect.candidate_steps)),
                               attention_scores_agree(suspect), suspect.judgement.obstacle},
      .span = span};
}

bool holds_for_any_input(const Trial& trial, const std::pair<Side, Changes>& remedy) {
  return std::ranges::all_of(remedy.second.values | std::views::keys,
                             [&](NodeId node) { return trial.region(remedy.first).weights.contains(node); });
}

Names names_of(const Program& program, const std::vector<StepId>& steps) {
  Names names(steps.size());
  std::ranges::transform(steps, names.begin(), [&](StepId id) { return short_name(program.steps[id]); });
  return names;
}

}  // namespace layerdiff
