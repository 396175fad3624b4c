#include "analyzer/explain/explanation.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "recorder/error.h"

namespace layerdiff {
namespace {

constexpr size_t kStepsListed = 12;

// The most specific come first: a transposed weight is also a rearrangement, and any mistake is "other
// steps".
constexpr Hypothesis kHypotheses[] = {
    received_from_ranks, wrong_token,
    input_fault,         training_mode,
    non_finite,          kernel_fault,
    position_offset,     wrong_folded_norm,
    wrong_weights,       written_out_attention_fault,
    wrong_argument,      exchanged_layers,
    reordered_rows,      fused_attention_fault,
    rotary_fault,        view_for_permute,
    wrong_layout,        missing_batch_dimension,
    guessed_argument,    missing_or_extra_step,
    missing_span,        different_steps,
};

}  // namespace

std::string reproduced(std::string_view change, double residual) {
  return fmt::format("replaying the reference {} reproduces your values (rel {:.0e})", change, residual);
}

std::string repaired(std::string_view change, double residual) {
  return fmt::format("replaying your code {} gives the reference's values (rel {:.0e})", change, residual);
}

std::string list_steps(const Program& program, const std::vector<StepId>& steps) {
  std::vector<std::string> names;
  for (const StepId step : steps | std::views::take(kStepsListed))
    names.push_back(short_name(program.steps[step]));
  if (steps.size() > kStepsListed) names.push_back(fmt::format("and {} more", steps.size() - kStepsListed));
  return names.empty() ? "nothing" : fmt::format("{}", fmt::join(names, ", "));
}

std::vector<std::pair<StepId, StepId>> paired_steps(const Trial& trial) {
  std::vector<std::pair<StepId, StepId>> pairs;
  std::vector<StepId> offered = trial.candidate_steps;
  std::erase_if(offered, [&](StepId id) { return trial.alignment.matching.is_separate_bias(id); });
  for (const bool matched_only : {true, false}) {
    for (const StepId step : trial.reference_steps) {
      if (std::ranges::find(pairs, step, &std::pair<StepId, StepId>::first) != pairs.end()) continue;
      const auto other = std::ranges::find_if(offered, [&](StepId id) {
        return is_same_family(trial.pair.reference.steps[step], trial.pair.candidate.steps[id]) &&
               (!matched_only || trial.alignment.matching.are_counterparts(step, id));
      });
      if (other == offered.end()) continue;
      pairs.emplace_back(step, *other);
      offered.erase(other);
    }
  }
  std::ranges::sort(pairs);
  return pairs;
}

namespace {

Explanation first_that_fits(Suspect& suspect) {
  for (const Hypothesis hypothesis : kHypotheses) {
    try {
      if (auto explanation = hypothesis(suspect)) return with_non_finite_sequel(suspect, *explanation);
    } catch (const DamagedTrace&) {
      continue;  // the finding stands without this hypothesis, and the report names the damage
    }
  }
  const Trial& trial = suspect.trial;
  Explanation unknown;
  unknown.span = unexplained_steps(suspect);
  const bool is_fused = trial.candidate_steps.empty() && trial.regions.candidate.frontier.empty();
  unknown.signature = fmt::format(
      "the reference runs {}; yours runs {}",
      list_steps(suspect.reference, unknown.span.empty() ? trial.reference_steps : unknown.span),
      is_fused ? "code that cannot be seen" : list_steps(suspect.candidate, trial.candidate_steps));
  unknown.message = "the inputs of this region agree and its result does not: " + unknown.signature +
                    attention_stage(suspect);
  if (!suspect.judgement.obstacle.empty()) {
    unknown.message += fmt::format(" (not replayed, because {})", suspect.judgement.obstacle);
  }
  unknown.fix = "compare these steps by hand; `layerdiff show --operators` lists their arguments";
  return unknown;
}

}  // namespace

Explanation explain(Suspect& suspect) {
  Explanation explanation = first_that_fits(suspect);
  if (explanation.module == 0 && !explanation.at_input) explanation.module = part_of_composite(suspect);
  return explanation;
}

}  // namespace layerdiff
