#include "analyzer/explain/hypotheses.h"

#include <algorithm>

#include "recorder/error.h"

namespace layerdiff {
namespace {

// The most specific come first: a transposed weight is also a rearrangement, and any mistake is "other
// steps".
constexpr Hypothesis* kHypotheses[] = {
    received_from_ranks,
    wrong_token,
    input_fault,
    wrong_output,
    other_rows,
    training_mode,
    non_finite,
    kernel_fault,
    position_offset,
    wrong_folded_norm,
    wrong_weights,
    written_out_attention_fault,
    wrong_argument,
    exchanged_layers,
    reordered_rows,
    fused_attention_fault,
    rotary_fault,
    view_for_permute,
    lazy_conjugation,
    wrong_layout,
    missing_batch_dimension,
    guessed_argument,
    missing_or_extra_step,
    missing_span,
    different_steps,
};

Explanation first_that_fits(Suspect& suspect) {
  for (Hypothesis* hypothesis : kHypotheses) {
    try {
      if (auto explanation = hypothesis(suspect)) return with_non_finite_sequel(suspect, *explanation);
    } catch (const DamagedTrace&) {
      continue;  // the finding stands without this hypothesis, and the report names the damage
    }
  }
  const std::vector<StepId> span = unexplained_steps(suspect);
  const bool is_fused = suspect.candidate_steps.empty() && suspect.regions.candidate.frontier.empty();
  return {
      .what = mistake::Unknown{names_of(suspect.reference, span.empty() ? suspect.reference_steps : span),
                               is_fused ? std::nullopt
                                        : std::optional(names_of(suspect.candidate, suspect.candidate_steps)),
                               attention_scores_agree(suspect), suspect.judgement.obstacle},
      .span = span};
}

}  // namespace

Names names_of(const Program& program, const std::vector<StepId>& steps) {
  Names names(steps.size());
  std::ranges::transform(steps, names.begin(), [&](StepId id) { return short_name(program.steps[id]); });
  return names;
}

std::vector<std::pair<StepId, StepId>> paired_steps(const Trial& trial) {
  std::vector<std::pair<StepId, StepId>> pairs;
  std::vector<StepId> offered = trial.candidate_steps;
  std::erase_if(offered, [&](StepId id) { return trial.matching.is_separate_bias(id); });
  for (const bool matched_only : {true, false}) {
    for (const StepId step : trial.reference_steps) {
      if (std::ranges::find(pairs, step, &std::pair<StepId, StepId>::first) != pairs.end()) continue;
      const auto other = std::ranges::find_if(offered, [&](StepId id) {
        return is_same_family(trial.reference.steps[step], trial.candidate.steps[id]) &&
               (!matched_only || trial.matching.are_counterparts(step, id));
      });
      if (other == offered.end()) continue;
      pairs.emplace_back(step, *other);
      offered.erase(other);
    }
  }
  std::ranges::sort(pairs);
  return pairs;
}

Explanation explain(Suspect& suspect) {
  Explanation explanation = first_that_fits(suspect);
  if (explanation.module == 0 && !explanation.at_input) explanation.module = part_of_composite(suspect);
  return explanation;
}

}  // namespace layerdiff
