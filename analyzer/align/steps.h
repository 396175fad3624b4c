#pragma once

#include "analyzer/align/alignment.h"

namespace layerdiff {

// Matches the steps with no weights by following dataflow out from the matched ones.
void match_steps_between(Pair& pair, const RunPair& run_pair, Matching& matching);

// The same for what the reference does with the run's results. Returns its steps that found a counterpart.
std::vector<StepId> match_post_processing(Pair& pair, const RunPair& run_pair, Matching& matching);

}  // namespace layerdiff
