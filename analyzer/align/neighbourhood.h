// Bounded searches of the dataflow round a step. The bound keeps alignment linear in the number of steps.
#pragma once

#include <algorithm>

#include "analyzer/align/alignment.h"

namespace layerdiff {

constexpr size_t kSearchLimit = 192;

// The steps reached from `seeds` along `edges`, nearest first. The search goes on past those that `passes`.
std::vector<StepId> reach(const Program& program, const std::vector<StepId>& seeds,
                          std::vector<StepId> Step::* edges, const auto& passes) {
  std::vector<StepId> found;
  const auto visit = [&](StepId from) {
    for (const StepId next : program.steps[from].*edges) {
      if (found.size() >= kSearchLimit) return;
      if (std::ranges::find(found, next) == found.end()) found.push_back(next);
    }
  };
  std::ranges::for_each(seeds, visit);
  for (size_t i = 0; i < found.size(); ++i) {
    if (passes(found[i])) visit(found[i]);
  }
  return found;
}

// The candidate's counterparts of the nearest matched steps that feed a step of the reference.
inline std::vector<StepId> matched_ancestors(const Pair& pair, const Matching& matching, StepId step) {
  std::vector<StepId> counterparts;
  const auto unmatched = [&](StepId id) { return matching.candidate_of(id) == kNone; };
  for (const StepId ancestor : reach(pair.reference, {step}, &Step::parents, unmatched)) {
    if (!unmatched(ancestor))
      std::ranges::copy(matching.results_of(ancestor), std::back_inserter(counterparts));
  }
  return counterparts;
}

}  // namespace layerdiff
