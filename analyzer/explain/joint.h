// A mistake inside a rewrite keeps that from healing, and so shows at several links.
#pragma once

#include "analyzer/explain/hypotheses.h"

namespace layerdiff {

struct JointExplanation {
  Explanation explanation;
  LinkSet later;                                   // the other links that it explains
  std::optional<std::pair<Side, Changes>> remedy;  // that proved it, if that holds for any input
};

JointExplanation explain(Suspect& suspect);

// Whether the remedy for one link alone makes the two sides agree, from before both links to after them.
// Empty unless one closely follows the other.
std::optional<bool> mends_both(const Assessment& assessment, size_t mended, size_t other,
                               const std::pair<Side, Changes>& remedy);

}  // namespace layerdiff
