#pragma once

#include "analyzer/align/alignment.h"
#include "analyzer/weights/block_index.h"

namespace layerdiff {

// Matches the steps of a run that read weights: by name, by the weights' contents, and by place in the
// dataflow.
void match_layers(Pair& pair, WeightIndex& weights, BlockIndex& blocks, const RunPair& run_pair,
                  Matching& matching);

}  // namespace layerdiff
