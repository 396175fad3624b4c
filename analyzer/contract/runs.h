#pragma once

#include "analyzer/contract/entries.h"

namespace layerdiff {

struct RunPairing {
  std::vector<RunPair> first;
  std::vector<RunPair> repeated;
  size_t unpaired_calls = 0;  // of the candidate
};

// Pairs model calls by their inputs.
RunPairing pair_runs(Pair& pair, const std::vector<ModelCalls>& models);

// Whether a step of the candidate may be part of this call.
bool admits(const Program& candidate, const RunPair& run_pair, StepId step);

}  // namespace layerdiff
