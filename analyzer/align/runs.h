#pragma once

#include "analyzer/align/alignment.h"
#include "analyzer/align/weight_index.h"

namespace layerdiff {

struct RunPairing {
  std::vector<RunPair> first;
  std::vector<RunPair> repeated;
};

// Pairs model calls by their inputs. The candidate's own run boundaries are not needed: each time that it
// runs the reference's first layer, it starts a call.
RunPairing pair_runs(Pair& pair, WeightIndex& weights);

// Whether a step of the candidate may be part of this call.
bool admits(const Program& candidate, const RunPair& run_pair, StepId step);

}  // namespace layerdiff
