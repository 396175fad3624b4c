#include <fmt/format.h>

#include "analyzer/explain/explanation.h"

namespace layerdiff {

// Nothing can be proved from one rank alone. The report drops this if another rank has a fault.
std::optional<Explanation> received_from_ranks(Suspect& suspect) {
  for (const auto& [step, other] : paired_steps(suspect.trial)) {
    if (!suspect.reference.steps[step].is(Op::kCollective)) continue;
    const std::string& name = suspect.reference.steps[step].schema->name;
    return Explanation{
        .message = fmt::format("{} gives another result, and no rank has a fault before it", name),
        .fix = "check the reduction, the process group and the number of ranks",
        .signature = name,
        .spreads = true,
        .reference_step = step,
        .candidate_step = other};
  }
  return std::nullopt;
}

}  // namespace layerdiff
