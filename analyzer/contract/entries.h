#pragma once

#include "analyzer/contract/runs.h"

namespace layerdiff {

// The reference's runs that begin with one and the same layer, and the candidate's calls of that layer.
// So the candidate needs no run boundaries of its own.
struct ModelRuns {
  std::vector<RunPair> runs;  // with the reference's side filled in
  std::vector<StepId> starts;
};

std::vector<ModelRuns> find_model_runs(Pair& pair, WeightPairs& weights);

// How often a run calls the layer: more than once in a loop over time steps.
size_t count_uses(const Program& program, const Run& run, StepId layer);

}  // namespace layerdiff
