#include "analyzer/explain/hypotheses.h"

namespace layerdiff {

std::optional<Explanation> kernel_fault(Suspect& suspect) {
  if (!suspect.judgement.kernel_at_fault || suspect.candidate_steps.empty() || suspect.said() == nullptr ||
      suspect.recorded() == nullptr) {
    return std::nullopt;
  }
  // In a region of several steps, the first whose own result is off.
  StepId culprit = suspect.candidate_steps.back();
  for (const StepId id : suspect.candidate_steps) {
    const NodeId output = suspect.candidate.result(id);
    const auto exact = suspect.candidate_value(output), computed = readable_values(suspect.candidate, output);
    if (!exact || !computed || deviation(*exact, *computed) <= suspect.rounding_allowance()) continue;
    culprit = id;
    break;
  }
  const Step& step = suspect.candidate.steps[culprit];
  const Proof proof{Proof::kObserved, deviation(*suspect.said(), *suspect.recorded())};
  const mistake::Kernel kernel{short_name(step), step.kind->family};
  return spreading({Cause::kKernel, kernel, proof, suspect.matching.reference_of(culprit), culprit});
}

}  // namespace layerdiff
