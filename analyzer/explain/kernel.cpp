#include "analyzer/explain/hypotheses.h"

namespace layerdiff {

std::optional<Explanation> kernel_fault(Suspect& suspect) {
  Trial& trial = suspect.trial;
  if (!suspect.judgement.kernel_at_fault || trial.candidate_steps.empty() || trial.said() == nullptr ||
      trial.recorded() == nullptr) {
    return std::nullopt;
  }
  // In a region of several steps, the first whose own result is off.
  StepId culprit = trial.candidate_steps.back();
  for (const StepId id : trial.candidate_steps) {
    const NodeId output = suspect.candidate.steps[id].outputs[0];
    const auto exact = trial.candidate_value(output), computed = readable_values(suspect.candidate, output);
    if (!exact || !computed || deviation(*exact, *computed) <= trial.rounding_allowance()) continue;
    culprit = id;
    break;
  }
  const Step& step = suspect.candidate.steps[culprit];
  const Proof proof{Proof::kObserved, deviation(*trial.said(), *trial.recorded())};
  return Explanation{Cause::kKernel, mistake::Kernel{short_name(step), step.kind->family}, proof,
                     true,           trial.alignment.matching.reference_of(culprit),       culprit};
}

}  // namespace layerdiff
