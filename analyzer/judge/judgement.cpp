#include "analyzer/judge/judgement.h"

#include <algorithm>

#include "analyzer/judge/recipe.h"

namespace layerdiff {
namespace {

bool any_step(const Program& program, const std::vector<StepId>& steps, const auto& predicate) {
  return std::ranges::any_of(steps, [&](StepId id) { return predicate(program.steps[id]); });
}

void decide(Judgement& judgement, double error, double allowed) {
  judgement.excess = error;
  judgement.status = error <= allowed ? Status::kAgrees : Status::kDiffers;
}

void judge_by_growth(Trial& trial, const Evidence& evidence, Judgement& judgement) {
  judgement.obstacle = trial.obstacle();
  judgement.by_growth = true;
  if (evidence.metrics == nullptr) {
    judgement.excess = INFINITY;
    judgement.status = evidence.after_shape_fault ? Status::kUnchecked : Status::kDiffers;
    return;
  }
  const double allowed = kernel_allowance(trial.candidate, trial.regions.candidate, trial.precision);
  decide(judgement, evidence.metrics->deviation, allowed + kGrowth * evidence.inherited);
  if (judgement.status == Status::kDiffers && trial.has_discontinuity() && evidence.inherited > 0) {
    judgement.status = Status::kAgrees;
    judgement.flipped = true;
  } else if (evidence.inherited > kMaxInherited && !trial.precision.is_reduced()) {
    judgement.status = Status::kUnchecked;
  }
}

void judge_by_replay(Trial& trial, const Evidence& evidence, bool same, Judgement& judgement) {
  const Array &wanted = *trial.wanted(), &recorded = *trial.recorded();
  const double plain_allowance = kernel_allowance(trial.candidate, trial.regions.candidate, trial.precision);
  judgement.own_error = trial.deviation_between(wanted, recorded);
  judgement.flipped = trial.has_discontinuity() && evidence.metrics != nullptr &&
                      evidence.metrics->deviation > plain_allowance + kGrowth * evidence.inherited &&
                      evidence.inherited < output_allowance(trial.precision);
  if (same && judgement.own_error <= plain_allowance)
    return decide(judgement, judgement.own_error, plain_allowance);

  const double said_differently = trial.deviation_between(wanted, *trial.got());
  if (evidence.after_shape_fault &&
      (squeezed(wanted.shape) != squeezed(recorded.shape) || !trial.regions.frontiers_agree)) {
    return;  // sizes that the programs derive from the input's shape now differ too
  }
  // The allowance takes further replays, and is never less than this.
  const bool is_exact = said_differently <= kFloat32Epsilon;
  decide(judgement, said_differently, is_exact ? kFloat32Epsilon : trial.allowance());
  if (judgement.status == Status::kDiffers && trial.regions.reference.is_partly_given &&
      said_differently <= kGrowth * evidence.inherited) {
    judgement.status = Status::kUnchecked;
    return;
  }
  if (trial.said() == nullptr) judgement.obstacle = trial.obstacle();
  if (judgement.status == Status::kDiffers || trial.said() == nullptr || trial.has_discontinuity()) return;

  if (evidence.inherited > kGarbage) return;
  const double rounding = deviation(*trial.said(), recorded);
  if (rounding <= plain_allowance || rounding <= trial.rounding_allowance()) return;
  judgement.status = Status::kDiffers;
  judgement.excess = rounding;
  judgement.kernel_at_fault = true;
}

}  // namespace

bool is_bare_input(const Trial& trial) {
  return trial.link.role == LinkRole::kInput && trial.regions.reference.frontier.empty();
}

Judgement judge(Trial& trial, const Evidence& evidence) {
  const Program &reference = trial.reference, &candidate = trial.candidate;
  Judgement judgement;
  const Metrics* metrics = evidence.metrics;
  if (metrics != nullptr && metrics->identical) {
    judgement.status = Status::kAgrees;
    return judgement;
  }
  const double error = metrics != nullptr ? metrics->deviation : INFINITY;
  if (is_bare_input(trial)) {
    decide(judgement, error, input_allowance(trial.precision));
    return judgement;
  }
  judgement.reference_precision = precision_of(reference, trial.regions.reference);
  judgement.candidate_precision = precision_of(candidate, trial.regions.candidate);

  // Only a kernel could be at fault here, and this little error shows that none is.
  const bool same = same_recipe(trial.pair, trial.matching, trial.regions);
  decide(judgement, error, kernel_allowance(candidate, trial.regions.candidate, trial.precision));
  if (same && judgement.status == Status::kAgrees) return judgement;
  judgement.status = Status::kUnchecked;

  const auto draws = [](const Step& step) { return step.is_random() && !step.is_in_training_mode(); };
  // A port may sample its next token with a generator of its own.
  const bool is_token = trial.run_pair.forks;
  if (any_step(reference, trial.reference_steps, draws) &&
      (is_token || any_step(candidate, trial.candidate_steps, draws))) {
    judgement.status = Status::kAgrees;
    judgement.random = true;
  } else if (metrics != nullptr && std::isinf(error) &&
             evidence.inherited < output_allowance(trial.precision)) {
    judgement.status = Status::kDiffers;  // float64 might not overflow where the reference did
    judgement.kernel_at_fault = same;
  } else if (trial.wanted() != nullptr && trial.recorded() != nullptr) {
    judge_by_replay(trial, evidence, same, judgement);
  } else {
    judge_by_growth(trial, evidence, judgement);
  }
  return judgement;
}

}  // namespace layerdiff
