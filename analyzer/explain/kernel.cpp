#include <fmt/format.h>

#include "analyzer/explain/explanation.h"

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
  return Explanation{
      .cause = "kernel",
      .message = fmt::format("{} has the reference's arguments and weights, and computes another result",
                             short_name(step)),
      .proof = fmt::format(
          "replayed in float64 on your inputs the two sides agree, and your result is off by rel {:.1e}",
          deviation(*trial.said(), *trial.recorded())),
      .fix =
          "try another kernel: turn off the fuser, cuDNN or oneDNN, or use the reference's LibTorch version",
      .signature = step.kind->family,
      .spreads = true,
      .reference_step = trial.alignment.matching.reference_of(culprit),
      .candidate_step = culprit};
}

}  // namespace layerdiff
