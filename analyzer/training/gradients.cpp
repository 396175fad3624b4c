#include "analyzer/training/gradients.h"

#include "analyzer/judge/precision.h"
#include "analyzer/training/pull_back.h"

namespace layerdiff {
namespace {

// Sets each one's rounding. False if that leaves nothing of some gradient.
bool measure_rounding(StepPair& steps, const TrueGradients& exact, LazyEngine& engine) {
  const TrueGradients rounded(steps.reference, engine, true);
  if (rounded.obstacle() != nullptr) return true;
  const GradientGauge gauge(steps);
  for (Trained& it : steps.trained) {
    const ParameterPair::End& end = it.pair->reference;
    it.rounding =
        kGradientRoundingMargin * gauge.error(it, &Course::raw_gradient, paired_part(exact.of(end.slot), end),
                                              paired_part(rounded.of(end.slot), end));
  }
  return std::ranges::all_of(steps.trained,
                             [](const Trained& it) { return it.rounding <= kLargestAllowance; });
}

}  // namespace

double GradientGauge::allowance_for(const StepPair& steps) {
  Precision precision = precision_of(DType::kFloat32);
  for (const Side side : {Side::kReference, Side::kCandidate}) {
    const Program& program = *steps.step(side).program;
    for (const Step& step : program.steps) {
      if (step.op->tracking.operands != 0)
        precision = coarser(precision, precision_of(program, step, Tf32::kByDefault));
    }
  }
  return output_allowance(precision);
}

GradientGauge::GradientGauge(const StepPair& steps) : steps_(steps), allowance_(allowance_for(steps)) {
  for (const Trained& it : steps.trained) {
    for (const auto& [which, sizes] :
         {std::pair(&Course::raw_gradient, &raw_), {&Course::gradient, &at_step_}}) {
      const Array values = steps.values(it, Side::kReference, which);
      const double size = norm(values) / std::sqrt(static_cast<double>(numel(values)));
      if (!std::isfinite(size)) continue;
      sizes->largest = std::max(sizes->largest, size);
      sizes->by_module[it.pair->module] = std::max(sizes->by_module[it.pair->module], size);
    }
  }
}

double GradientGauge::error(const Trained& it, Which which, const Array& wanted, const Array& got) const {
  const Tally tally = measure(wanted, got).tally;
  if (tally.non_finite_mismatches > 0) return INFINITY;
  if (tally.all.difference_squared == 0) return 0;
  const Sizes& sizes = which == &Course::raw_gradient ? raw_ : at_step_;
  const auto own = sizes.by_module.find(it.pair->module);
  const double floor = std::max(kGradientFloor * (own != sizes.by_module.end() ? own->second : 0),
                                kLoneGradientFloor * sizes.largest);
  double least = floor * floor * static_cast<double>(numel(wanted));
  // In a narrow dtype, terms that cancel leave as much noise as their neighbours have.
  const double share = kGradientFloor * kGradientFloor;
  if (allowance_ > kOutputDrift && tally.all.reference_squared < share * least) least /= share;
  return std::max(
      0.0,
      std::sqrt(tally.all.difference_squared / std::max(tally.all.reference_squared, least)) - it.rounding);
}

std::vector<const Trained*> GradientGauge::differing(Which which, double margin) const {
  std::vector<const Trained*> found;
  for (const Trained& it : steps_.trained) {
    if (error(it, which, steps_.values(it, Side::kReference, which),
              steps_.values(it, Side::kCandidate, which)) > margin * allowance_)
      found.push_back(&it);
  }
  std::ranges::stable_sort(found, {}, [](const Trained* it) { return it->reference.arrival; });
  return found;
}

bool derive_gradients(StepPair& steps, Rerun& rerun, const TrainingStep& recorded) {
  const TrueGradients own(recorded, rerun.engine);
  StepPair unchanged{recorded, steps.candidate, steps.number, steps.trained};
  const GradientGauge gauge(unchanged);
  const auto is_reproduced = [&](const Trained& it) {
    return gauge.error(it, &Course::raw_gradient,
                       paired_part(own.of(it.pair->reference.slot), it.pair->reference),
                       unchanged.values(it, Side::kReference, &Course::raw_gradient)) <= gauge.allowance();
  };
  const auto are_reproduced = [&] { return std::ranges::all_of(unchanged.trained, is_reproduced); };
  if (own.obstacle() != nullptr ||
      !(are_reproduced() || (measure_rounding(unchanged, own, rerun.engine) && are_reproduced())))
    return false;

  // Another process may have a part in what the optimiser finds.
  std::set<SnapshotId> follows;
  for (const Operator& op : std::span(recorded.update).first(recorded.treatments)) {
    if (recorded.program->kind(op.schema).is(Op::kCollective)) return false;
    for (const Tensor& tensor : op.written) follows.insert(tensor.snapshot);
  }
  for (const Trained& it : steps.trained) {
    if (it.reference.gradient && it.reference.gradient != it.reference.raw_gradient &&
        !follows.contains(it.reference.gradient->snapshot))
      return false;
  }

  const TrueGradients derived(rerun.step, rerun.engine);
  if (derived.obstacle() != nullptr) return false;
  for (const Trained& it : steps.trained) {
    if (it.reference.raw_gradient) rerun.set(*it.reference.raw_gradient, derived.of(it.pair->reference.slot));
  }
  return rerun.run_update(recorded.treatments) == nullptr &&
         (GradientGauge(steps).differing(&Course::gradient).empty() ||
          measure_rounding(steps, derived, rerun.engine));
}

}  // namespace layerdiff
