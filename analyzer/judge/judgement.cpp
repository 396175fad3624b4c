#include "analyzer/judge/judgement.h"

#include <algorithm>

#include "analyzer/judge/recipe.h"
#include "analyzer/judge/slices.h"
#include "analyzer/tensor/relation.h"

namespace layerdiff {
namespace {

bool any_step(const Program& program, const std::vector<StepId>& steps, const auto& predicate) {
  return std::ranges::any_of(steps, [&](StepId id) { return predicate(program.steps[id]); });
}

void decide(Judgement& judgement, double error, double allowed) {
  judgement.excess = error;
  judgement.status = error <= allowed ? Status::kAgrees : Status::kDiffers;
}

// What a sketch lacks for the replay of this region, or for the link's own elements.
std::optional<Obstacle> gap_in_sketch(const Trial& trial, const Metrics& metrics) {
  const Program& reference = trial.reference;
  if (!reference.trace.is_sketch) return std::nullopt;
  for (const auto* nodes : {&trial.regions.reference.weights, &trial.regions.reference.leaves}) {
    for (const NodeId node : *nodes) {
      if (reference.has_values(node)) continue;
      const Parameter* parameter = reference.parameter(node);
      return Obstacle{Obstacle::kNotInSketch, "",
                      parameter != nullptr ? reference.parameter_name(*parameter) : ""};
    }
  }
  return metrics.is_estimate ? std::optional(Obstacle{Obstacle::kNotInSketch}) : std::nullopt;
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
  const double error =
      recorded_deviation(trial.reference, trial.link.reference, trial.candidate, trial.link.candidate)
          .value_or(evidence.metrics->deviation);
  decide(judgement, error, allowed + kGrowth * evidence.inherited);
  const bool is_borne_out = error <= std::max(kOutputDrift, allowed + kTrustedGrowth * evidence.inherited);
  // Code that cannot be seen may cancel, as a mean does.
  const bool may_have_cancelled =
      trial.regions.unseen_sources && error <= kOutputDrift && evidence.inherited > 0;
  const bool has_same_arguments = std::ranges::all_of(trial.reference_steps, [&](StepId id) {
    const StepId other = trial.matching.candidate_of(id);
    return other == kNone || same_arguments(trial.pair, id, other);
  });
  if (judgement.status == Status::kDiffers && trial.has_discontinuity() && evidence.inherited > 0 &&
      has_same_arguments) {
    judgement.status = Status::kAgrees;
    judgement.flipped = true;
  } else if ((evidence.inherited > kMaxInherited && !trial.precision.is_reduced()) ||
             (judgement.status == Status::kAgrees ? !is_borne_out : may_have_cancelled)) {
    judgement.status = Status::kUnchecked;
  }
  // Projections show a difference, and that it has healed. They cannot show that there is none.
  if (const auto gap = gap_in_sketch(trial, *evidence.metrics)) {
    judgement.obstacle = gap;
    if (judgement.status == Status::kAgrees && !evidence.needs_replay) judgement.status = Status::kUnchecked;
  }
}

// The candidate's own rounding shows whether its small values are what is left of large ones, or stand apart.
double error_among_small_values(Trial& trial) {
  if (trial.said() == nullptr || !comparable(*trial.wanted(), *trial.said())) return 0;
  const Sums whole = measure(*trial.wanted(), *trial.said()).tally.unmasked;
  if (whole.max_reference <= kLargeRatio || whole.max_difference <= kConstantRounding) return 0;
  const Array wanted = to_doubles(*trial.wanted()), said = to_doubles(*trial.said()),
              recorded = to_doubles(*trial.recorded());
  double error = 0, rounding = 0, size = 1;
  int64_t count = 0;
  for (size_t i = 0; i < doubles(wanted).size() && numel(recorded) == numel(said); ++i) {
    const double value = doubles(wanted)[i], exact = doubles(said)[i];
    if (!(std::abs(value) * kLargeRatio <= whole.max_reference)) continue;
    error = std::max(error, std::abs(exact - value));
    rounding = std::max(rounding, std::abs(exact - doubles(recorded)[i]));
    size = std::max(size, std::abs(value));
    ++count;
  }
  return count >= kFewestSmallValues && error > kConditioningMargin * rounding ? error / size / kPeakDiscount
                                                                               : 0;
}

void judge_by_replay(Trial& trial, const Evidence& evidence, bool same, Judgement& judgement) {
  const Array &wanted = *trial.wanted(), &recorded = *trial.recorded();
  const double plain_allowance = kernel_allowance(trial.candidate, trial.regions.candidate, trial.precision);
  judgement.own_error = trial.deviation_between(wanted, recorded);
  if (evidence.needs_replay && comparable(wanted, *trial.got())) {
    const Metrics left = measure(wanted, *trial.got());
    judgement.gap = {left.max_abs, left.tally.unmasked.max_reference};
  }
  judgement.flipped = trial.has_discontinuity() && evidence.metrics != nullptr &&
                      evidence.metrics->deviation > plain_allowance + kGrowth * evidence.inherited &&
                      evidence.inherited < output_allowance(trial.precision);
  if (same && !evidence.needs_replay && judgement.own_error <= plain_allowance)
    return decide(judgement, judgement.own_error, plain_allowance);

  const double said_differently =
      std::max(trial.deviation_between(wanted, *trial.got()), error_among_small_values(trial));
  if (evidence.after_shape_fault &&
      (squeezed(wanted.shape) != squeezed(recorded.shape) || !trial.regions.frontiers_agree)) {
    return;  // sizes that the programs derive from the input's shape now differ too
  }
  // The allowance takes further replays, and is never less than this.
  const bool is_exact = said_differently <= kFloat32Epsilon;
  // Nor is it worth them to learn that a difference which is still plain has not healed.
  const bool is_plain =
      evidence.needs_replay && !trial.precision.is_reduced() && said_differently > kOutputDrift;
  decide(judgement, said_differently, is_exact || is_plain ? kFloat32Epsilon : trial.allowance());
  // Neither replay can start from the other side's number, or from the part of a tensor that has no link.
  const Regions& regions = trial.regions;
  const bool reads_numbers = regions.reference.reads_numbers || regions.candidate.reads_numbers;
  if (judgement.status == Status::kDiffers && (regions.reference.is_partly_given || reads_numbers) &&
      said_differently <= kGrowth * (evidence.inherited + (reads_numbers ? trial.precision.epsilon : 0))) {
    judgement.status =
        evidence.inherited <= output_allowance(trial.precision) ? Status::kAgrees : Status::kUnchecked;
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

// That of the first slice that does not agree, or else of them all. Empty if the rows depend on each other.
std::optional<Judgement> judge_slices(const Trial& whole, const RowRange& first, const Evidence& evidence,
                                      bool same, const Judgement& blank) {
  Judgement all = blank;
  for (std::optional rows = first; rows; rows = next_slice(*rows)) {
    Trial slice(whole, whole.index, whole.regions);
    slice.rows = rows;
    if (!keeps_rows_apart(slice, Side::kCandidate) || slice.wanted() == nullptr) return std::nullopt;
    Judgement judgement = blank;
    judge_by_replay(slice, evidence, same, judgement);
    const bool agrees = judgement.status == Status::kAgrees;
    if ((rows->first == 0 || !agrees) && !keeps_rows_apart(slice, Side::kReference)) return std::nullopt;
    if (!agrees) {
      judgement.slice = std::move(rows);
      return judgement;
    }
    judgement.excess = std::max(judgement.excess, all.excess);
    judgement.own_error = std::fmax(judgement.own_error, all.own_error);
    if (judgement.gap && all.gap)
      judgement.gap = {std::max(judgement.gap->absolute, all.gap->absolute),
                       std::max(judgement.gap->largest_value, all.gap->largest_value)};
    all = std::move(judgement);
  }
  return all;
}

// False if the region cannot be replayed.
bool judge_by_any_replay(Trial& trial, const Evidence& evidence, bool same, Judgement& judgement) {
  if (trial.regions.unseen_sources) return false;
  for (const RowRange& first : first_slices(trial)) {
    if (auto sliced = judge_slices(trial, first, evidence, same, judgement)) {
      judgement = std::move(*sliced);
      return true;
    }
  }
  if (trial.wanted() == nullptr || trial.recorded() == nullptr) return false;
  judge_by_replay(trial, evidence, same, judgement);
  return true;
}

// The scores that a region's discontinuous steps read, before any softmax. Notes if it computes some itself.
std::vector<NodeId> before_jumps(const Program& program, const Region& region, bool& has_own) {
  std::vector<NodeId> nodes;
  for (const StepId id : region.jumps(program)) {
    for (const Operand& operand : program.steps[id].operands) {
      if (!program.is_float(operand.node) || program.is_float(program.steps[id].outputs.back())) continue;
      NodeId node = operand.node;
      const auto is_own = [&] { return std::ranges::binary_search(region.steps, program.origin(node)); };
      while (is_own() && program.steps[program.origin(node)].is(Op::kSquashes))
        node = program.steps[program.origin(node)].operands.at(0).node;
      has_own |= is_own() && program.steps[program.origin(node)].follows_layer;
      nodes.push_back(node);
    }
  }
  return nodes;
}

// Inside a model, equal choices are no evidence that the scores behind them are equal.
bool rests_on_jump(Trial& trial) {
  if (trial.link.role == LinkRole::kAfterwards || trial.link.role == LinkRole::kInput || trial.run_pair.forks)
    return false;
  bool has_own = false;
  std::vector<NodeId> wanted = before_jumps(trial.reference, trial.regions.reference, has_own);
  const std::vector<NodeId> offered = before_jumps(trial.candidate, trial.regions.candidate, has_own);
  if (!has_own || wanted.empty() || offered.empty()) return false;
  const double allowed = kernel_allowance(trial.candidate, trial.regions.candidate, trial.precision);
  return std::ranges::none_of(wanted, [&](NodeId node) {
    const auto scores = trial.reference_value(node);
    return scores && std::ranges::any_of(offered, [&](NodeId other) {
             const auto others = trial.candidate_value(other);
             return others && comparable(*scores, *others) &&
                    deviation_in_any_order(*scores, *others) <= allowed;
           });
  });
}

Judgement judge_values(Trial& trial, const Evidence& evidence) {
  const Program &reference = trial.reference, &candidate = trial.candidate;
  Judgement judgement{.precision = trial.precision};
  const Metrics* metrics = evidence.metrics;
  if (metrics != nullptr && metrics->identical && !evidence.needs_replay) {
    judgement.status = Status::kAgrees;
    return judgement;
  }
  const double error = metrics != nullptr ? metrics->deviation : INFINITY;
  if (is_bare_input(trial)) {
    decide(judgement, error, input_allowance(trial.precision));
    return judgement;
  }
  judgement.reference_precision = precision_of(reference, trial.regions.reference, Tf32::kByChoice);
  judgement.candidate_precision = precision_of(candidate, trial.regions.candidate, Tf32::kByChoice);

  // Only a kernel could be at fault here, and this little error shows that none is.
  const bool same = same_recipe(trial.pair, trial.matching, trial.regions);
  decide(judgement, error, kernel_allowance(candidate, trial.regions.candidate, trial.precision));
  const auto is_opaque = [](const Step& step) { return !step.is(Op::kReplayable); };
  const bool is_estimate = metrics != nullptr && metrics->is_estimate;
  if (same && judgement.status == Status::kAgrees && !evidence.needs_replay && !is_estimate &&
      !any_step(candidate, trial.candidate_steps, is_opaque))
    return judgement;
  judgement.status = Status::kUnchecked;

  const auto draws = [](const Step& step) { return step.is_random() && !step.is_in_training_mode(); };
  // A port may sample its next token with a generator of its own.
  const bool is_token = trial.run_pair.forks;
  if (any_step(reference, trial.reference_steps, draws) &&
      (is_token || trial.link.role == LinkRole::kAfterwards ||
       any_step(candidate, trial.candidate_steps, draws))) {
    judgement.status = Status::kAgrees;
    judgement.random = true;
  } else if (metrics != nullptr && std::isinf(error) &&
             evidence.inherited < output_allowance(trial.precision)) {
    judgement.status = Status::kDiffers;  // float64 might not overflow where the reference did
    judgement.kernel_at_fault = same;
  } else if (!judge_by_any_replay(trial, evidence, same, judgement)) {
    judge_by_growth(trial, evidence, judgement);
  }
  return judgement;
}

}  // namespace

bool is_bare_input(const Trial& trial) {
  return trial.link.role == LinkRole::kInput && trial.regions.reference.frontier.empty();
}

Judgement judge(Trial& trial, const Evidence& evidence) {
  Judgement judgement = judge_values(trial, evidence);
  judgement.has_jump = trial.has_discontinuity();
  judgement.reads_unseen = trial.regions.unseen_sources.has_value();
  judgement.rests_on_jump = judgement.has_jump && judgement.status == Status::kAgrees &&
                            !evidence.needs_replay && rests_on_jump(trial);
  if (judgement.rests_on_jump) judgement.status = Status::kUnchecked;
  return judgement;
}

}  // namespace layerdiff
