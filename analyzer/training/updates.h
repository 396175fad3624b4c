#pragma once

#include "analyzer/training/trained.h"

namespace layerdiff {

// Those whose new values differ by more than the rounding of the update and of storing it.
std::vector<const Trained*> differing_updates(const StepPair& steps);

struct UpdateFacts {
  const TraceIndex &reference, &candidate;
};

Finding explain_updates(const StepPair& steps, const std::vector<const Trained*>& differing,
                        const UpdateFacts& facts);

}  // namespace layerdiff
