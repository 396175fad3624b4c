// Makes one finding of one mistake, however many layers and runs it shows in.
#pragma once

#include "analyzer/explain/blame.h"

namespace layerdiff {

struct Occurrence {
  Blame blame;
  Explanation explanation;
  std::vector<StepId> reference_steps, candidate_steps;
  std::pair<int64_t, int64_t> order;  // the run, and the place in it
  bool is_warning = false;
  std::optional<size_t> link;
};

// An allowed cause is a warning.
Findings group_findings(const Pair& pair, const std::vector<Occurrence>& occurrences,
                        const std::set<Cause>& allowed);

}  // namespace layerdiff
