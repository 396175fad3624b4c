#pragma once

#include "analyzer/align/alignment.h"
#include "analyzer/weights/block_index.h"

namespace layerdiff {

// The reference's runs that begin with one and the same layer, and the candidate's calls of that layer.
// So the candidate needs no run boundaries of its own.
struct ModelCalls {
  std::vector<RunPair> runs;  // with the reference's side filled in
  std::vector<StepId> starts;
};

std::vector<ModelCalls> find_model_calls(Pair& pair, WeightIndex& weights, const BlockIndex& blocks);

// How often a run calls the layer: more than once in a loop over time steps.
size_t count_uses(const Program& program, const Run& run, StepId layer);

}  // namespace layerdiff
