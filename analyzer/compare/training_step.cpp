#include "analyzer/compare/training_step.h"

#include "analyzer/compare/processes.h"
#include "analyzer/explain/blame.h"
#include "analyzer/training/draws.h"
#include "analyzer/training/updates.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

using StepDoubt = remark::OpenStep::Reason;

enum class Locus : uint8_t { kData, kModel, kLoss };

Locus locus_of(const Assessment& assessment, const Finding& finding, const StepPair& steps) {
  if (finding.witnesses.empty() || finding.witnesses[0].assessment != 0) return Locus::kModel;
  const Link& link = assessment.links[finding.witnesses[0].link];
  const StepId origin = assessment.reference.origin(link.reference);
  if (link.role == LinkRole::kInput) return Locus::kData;
  if (link.role != LinkRole::kAfterwards) return Locus::kModel;
  if (origin == kNone || !assessment.reference.steps[origin].follows_layer) return Locus::kData;
  const Operator* op = assessment.reference.steps[origin].op;
  const bool has_gradient = !steps.reference.derivatives_of(*op).empty() ||
                            std::ranges::count(steps.reference.passes, op, &TrainingStep::Pass::root) > 0;
  return has_gradient && !steps.trained.empty() ? Locus::kLoss : Locus::kModel;
}

bool is_other_mask(const Finding& finding) {
  const auto* mode = std::get_if<mistake::TrainingMode>(&finding.explanation.what);
  return finding.explanation.cause == Cause::kRandom ||
         (mode != nullptr && mode->in_reference && mode->in_candidate);
}

}  // namespace

StepComparison::StepComparison(TrainingLoops& loops, size_t number)
    : loops_(loops),
      reference_(loops.reference, number),
      candidate_(loops.candidate, number),
      steps_{reference_, candidate_, static_cast<int64_t>(number)} {}

void StepComparison::judge(const StepComparison* earlier) {
  if (!reference_.calls_model()) {
    const auto has_forward = [](const TrainingStep::Pass& pass) { return pass.root != nullptr; };
    loops_.follows_gap = true;
    if (std::ranges::any_of(reference_.passes, has_forward))
      loops_.has_ended = !leave_open(StepDoubt::kNoModel);
    return;
  }
  candidate_.program->rename(std::bind_front(&NameMap::rename, &loops_.names));
  loops_.names.check_used();
  try {
    loops_.has_ended = !(find_parameters() && close_gap() && judge_statistics() && judge_forward() &&
                         judge_gradients(earlier) && judge_updates());
    if (!loops_.has_ended) hand_on();
  } catch (const DamagedTrace&) {
    loops_.has_ended = !leave_open(StepDoubt::kNoValues);
  } catch (const Error& failure) {
    loops_.has_ended = !leave_open(StepDoubt::kFailed, failure.what());
  }
}

// The reference's next step then starts from the candidate's new parameters.
void StepComparison::hand_on() {
  for (const Trained& it : steps_.trained) {
    if (it.reference.after)
      take_from_candidate(it, *it.reference.after, it.candidate.after.value_or(it.candidate.before));
  }
  if (rerun_) rerun_->carry_over();
  for (ParameterPair& pair : loops_.pairs) {
    follow(pair.reference, reference_);
    follow(pair.candidate, candidate_);
  }
}

bool StepComparison::leave_open(StepDoubt reason, std::string detail) {
  loops_.report.leave_open(remark::OpenStep{reason, steps_.number, std::move(detail)});
  return false;
}

bool StepComparison::add(Finding finding) {
  Report& report = loops_.report;
  ++report.obligations.differ;
  const bool is_allowed = loops_.options.allowed_causes.contains(finding.explanation.cause);
  const auto is_known = [&](const Finding& known) {
    return are_alike(known.explanation, finding.explanation);
  };
  if (!is_allowed || std::ranges::none_of(report.warnings, is_known))
    (is_allowed ? report.warnings : report.findings).push_back(std::move(finding));
  return is_allowed;
}

TrainingStep& StepComparison::as_recorded() {
  return recorded_ ? *recorded_ : recorded_.emplace(loops_.reference, steps_.number);
}

bool StepComparison::has_drifted() {
  return std::ranges::any_of(steps_.trained, [&](const Trained& it) {
    return deviation(paired_part(as_recorded(), it.reference.before, it.pair->reference),
                     steps_.values(it, Side::kCandidate, it.candidate.before)) > kSameParameters;
  });
}

std::string StepComparison::name_of(const Operator& op) const {
  return short_name(reference_.program->trace.schemas[op.schema]);
}

void StepComparison::take_from_candidate(const Trained& it, const Tensor& reference,
                                         const Tensor& candidate) {
  const Array part = steps_.values(it, Side::kCandidate, candidate);
  rerun_->set(reference, with_part(reference_.program->values(reference), it.pair->reference, part));
}

void StepComparison::pin_gradients(Which which) {
  for (const Trained& it : steps_.trained) {
    const auto &wanted = it.reference.*which, &got = it.candidate.*which;
    if (wanted && got) take_from_candidate(it, *wanted, *got);
    if (wanted) rerun_->pin(*wanted);
  }
}

bool StepComparison::find_parameters() {
  rerun_ = std::make_unique<Rerun>(reference_, loops_.engine, loops_.carried);
  bool has_new = loops_.pairs.empty();
  for (const Slot& slot : unpaired_parameters(reference_, loops_.pairs))
    has_new |= loops_.sought.insert(slot).second;
  if (has_new) pair_parameters(reference_, candidate_, loops_.pairs);
  for (const ParameterPair& pair : loops_.pairs) {
    const auto wanted = reference_.course_of(pair.reference.slot),
               got = candidate_.course_of(pair.candidate.slot);
    if (wanted && wanted->after && !got) lone_.push_back(pair.reference.slot);
    if (wanted && got)
      (wanted->after || got->after ? steps_.trained : others_).push_back({&pair, *wanted, *got});
  }
  std::ranges::copy(unpaired_parameters(reference_, loops_.pairs), std::back_inserter(lone_));
  loops_.draws_other_data |= draws_other_data(*reference_.program, *candidate_.program);
  const int64_t first_run = reference_.program->runs.begin()->first;
  loops_.follows_gap |=
      steps_.number == 0 && first_run > 0 && !reference_.program->trace.property("runs").empty();
  return steps_.number > 0 || loops_.follows_gap || !is_other_initialisation(steps_) ||
         leave_open(StepDoubt::kOtherInitialisation);
}

// Steps that were not recorded cannot be judged, so they have to have left the two sides close.
bool StepComparison::close_gap() {
  if (!std::exchange(loops_.follows_gap, false)) return true;
  for (const Trained& it : steps_.trained) {
    const double drift = deviation(steps_.values(it, Side::kReference, it.reference.before),
                                   steps_.values(it, Side::kCandidate, it.candidate.before));
    if (drift > kOutputDrift) return leave_open(StepDoubt::kAfterGap, it.pair->name);
    loops_.has_unseen_drift |= drift > 0;
    take_from_candidate(it, it.reference.before, it.candidate.before);
  }
  return true;
}

bool StepComparison::judge_statistics() {
  not_rerun_ = rerun_->run_forward();
  if (not_rerun_ != nullptr && has_drifted())
    return leave_open(StepDoubt::kNotReplayed, name_of(*not_rerun_));
  for (const Trained& it : others_) {
    const auto& momentum = it.pair->momentum;
    if (!it.pair->is_buffer || !momentum || steps_.number == 0) continue;
    const Array wanted = steps_.values(it, Side::kReference, it.reference.first),
                got = steps_.values(it, Side::kCandidate, it.candidate.first);
    // A mean may be zero but for rounding.
    const double allowed = std::max(kSameStatistics, GradientGauge::allowance_for(steps_) - kOutputDrift);
    if (measure(wanted, got).max_abs > allowed * std::max(largest(wanted), kSmallestStatistic)) {
      const bool is_momentum =
          to_digits(momentum->first, kTypedDigits) != to_digits(momentum->second, kTypedDigits);
      const Explanation explanation{
          is_momentum ? Cause::kArgument : Cause::kWeights,
          mistake::OtherStatistics{it.pair->name, is_momentum ? momentum : std::nullopt}};
      Finding finding = finding_at(steps_, std::array{&it}, Phase::kForward, explanation, wanted, got);
      finding.place.training_step = {steps_.number - 1, Phase::kForward};
      if (!add(std::move(finding))) return false;
    }
    take_from_candidate(it, it.reference.first, it.candidate.first);
    if (it.reference.before != it.reference.first && it.candidate.before != it.candidate.first)
      take_from_candidate(it, it.reference.before, it.candidate.before);
  }
  return true;
}

bool StepComparison::judge_forward() {
  std::vector<Locus> loci;
  CompareOptions options = loops_.options;
  options.progress = options.sensitivity = {};
  options.is_partial |= loops_.splits_batch;
  options.inspect = [&](const Assessment& assessment, const Report& part) {
    for (size_t index = 0; index < assessment.links.size(); ++index) {
      const Link& link = assessment.links[index];
      const auto& metrics = assessment.metrics(index);
      if (metrics && !metrics->identical && assessment.judgement(index).status == Status::kAgrees &&
          assessment.reference.is_float(link.reference) &&
          assessment.reference.origin(link.reference) != kNone &&
          metrics->deviation <= output_allowance(assessment.judgement(index).precision))
        agreeing_.emplace_back(assessment.reference.tensor(link.reference),
                               assessment.candidate.tensor(link.candidate));
    }
    for (const Finding& finding : part.findings) loci.push_back(locus_of(assessment, finding, steps_));
    if (loops_.options.inspect &&
        (steps_.number == 0 || std::ranges::count(loci, Locus::kLoss) < std::ssize(loci)))
      loops_.options.inspect(assessment, part);
  };
  Report part = compare_programs(*reference_.program, *candidate_.program, loops_.engine, options);

  std::vector<Finding> found = std::exchange(part.findings, {}), warnings = std::exchange(part.warnings, {});
  Report& report = loops_.report;
  std::optional<StepDoubt> chance;
  for (size_t index = 0; index < found.size(); ++index) {
    Finding& finding = found[index];
    finding.place.training_step = {steps_.number,
                                   loci[index] == Locus::kLoss ? Phase::kLoss : Phase::kForward};
    name_other_rate(steps_, finding);
    if (is_other_mask(finding)) {
      chance = StepDoubt::kOtherDraws;
    } else if (loci[index] == Locus::kData && !finding.explanation.proof && loops_.draws_other_data) {
      chance = StepDoubt::kOtherBatch;
    } else {
      (loci[index] == Locus::kLoss ? in_loss_ : part.findings).push_back(std::move(finding));
    }
  }
  for (Finding& warning : warnings) {
    if (is_other_mask(warning) && !part.doubts.empty()) chance = StepDoubt::kOtherDraws;
    warning.place.training_step = {steps_.number, Phase::kForward};
    const auto is_known = [&](const Finding& known) {
      return are_alike(known.explanation, warning.explanation);
    };
    if (std::ranges::none_of(report.warnings, is_known)) part.warnings.push_back(std::move(warning));
  }
  // A loop would repeat them in each step.
  if (steps_.number > 0) part.notes.clear();
  if (!report.doubts.empty() || chance) part.doubts.clear();
  if (chance || found.size() > part.findings.size()) {
    std::erase_if(part.notes,
                  [](const remark::Any& note) { return std::holds_alternative<remark::ModelIsSound>(note); });
    for (Layer& layer : part.layers) layer.at_fault &= !part.findings.empty();
  }
  // The gradients vouch for the loss, and for the other ranks' samples.
  std::erase_if(part.left_out, [&](const remark::Any& remark) {
    return std::holds_alternative<remark::SeparateWays>(remark) ? !steps_.trained.empty()
                                                                : loops_.splits_batch;
  });
  const bool goes_on = part.findings.empty();
  merge(std::move(part), report);
  return goes_on && (!chance || leave_open(*chance));
}

bool StepComparison::judge_gradients(const StepComparison* earlier) {
  if (!lone_.empty() && loops_.report.doubts.empty())
    leave_open(StepDoubt::kNoCounterpart, layerdiff::name_of(reference_, lone_[0]));
  if (!GradientGauge(steps_).differing(&Course::gradient).empty()) {
    // At the candidate's own activations, a ReLU or a maximum falls the same way on both sides.
    for (const auto& [wanted, got] : agreeing_) rerun_->set(wanted, candidate_.program->values(got));
    if (not_rerun_ != nullptr || !derive_gradients(steps_, *rerun_, as_recorded())) {
      if (has_drifted() || GradientGauge(steps_).differing(&Course::gradient, kFlipMargin).empty())
        return leave_open(StepDoubt::kDrifted);
    }
  }
  const GradientGauge gauge(steps_);
  const size_t differing = gauge.differing(&Course::gradient).size();
  loops_.report.obligations.agree += steps_.trained.size() - differing;
  if (differing == 0) return judge_loss(gauge);
  if (rerun_->has_stale_number()) return leave_open(StepDoubt::kDrifted);
  if (!in_loss_.empty() && !loops_.splits_batch) return add(std::move(in_loss_[0]));
  Finding finding =
      explain_gradients(steps_, gauge, {earlier != nullptr ? &earlier->steps_ : nullptr, loops_.ranks});
  // One side may clip or scale them as a part of its update.
  if (gauge.differing(&Course::raw_gradient).empty()) {
    pin_gradients(&Course::raw_gradient);
    is_update_run_ =
        rerun_->run_update(reference_.update.size()) == nullptr && differing_updates(steps_).empty();
  }
  return is_update_run_ || add(std::move(finding));
}

// One side may scale its loss, and undo that in the gradients.
bool StepComparison::judge_loss(const GradientGauge& gauge) {
  const auto [wanted, got] = losses();
  if (steps_.trained.empty() || loops_.splits_batch || std::isnan(got - wanted)) return true;
  const bool is_same = std::abs(got - wanted) <= gauge.allowance() * std::max(std::abs(wanted), 1.0) &&
                       (in_loss_.empty() || reference_.passes.size() != candidate_.passes.size());
  if (is_same || !gauge.differing(&Course::raw_gradient).empty()) {
    ++loops_.report.obligations.agree;
    return true;
  }
  return add(in_loss_.empty() ? loss_finding(steps_, {wanted, got}, std::nullopt) : std::move(in_loss_[0]));
}

bool StepComparison::judge_updates() {
  if (!is_update_run_) pin_gradients(&Course::gradient);
  const Operator* failed = is_update_run_ ? nullptr : rerun_->run_update(reference_.update.size());
  const std::vector<const Trained*> differing = differing_updates(steps_);
  loops_.report.obligations.agree += steps_.trained.size() - differing.size();
  if (differing.empty()) return true;
  const Trained& first = *differing[0];
  if (first.reference.after && first.candidate.after) {
    if (failed != nullptr) return leave_open(StepDoubt::kNotReplayed, name_of(*failed));
    if (loops_.has_unseen_drift) return leave_open(StepDoubt::kAfterGap, first.pair->name);
    if (rerun_->has_stale_number() || (!first.reference.is_gradient_used && rerun_->has_changes()))
      return leave_open(StepDoubt::kDrifted);
  }
  return add(explain_updates(steps_, differing, {loops_.reference, loops_.candidate}));
}

}  // namespace layerdiff
