#include "analyzer/explain/hypotheses.h"

namespace layerdiff {

// Nothing can be proved from one rank alone. The report drops this if another rank has a fault.
std::optional<Explanation> received_from_ranks(Suspect& suspect) {
  for (const auto& [step, other] : suspect.pairs) {
    const Step& collective = suspect.reference.steps[step];
    if (collective.is(Op::kCollective))
      return spreading({Cause::kUnknown, mistake::Collective{collective.schema->name}, {}, step, other});
  }
  return std::nullopt;
}

}  // namespace layerdiff
