#pragma once

#include "analyzer/align/alignment.h"

namespace layerdiff {

// Links what both programs finally make of a run's outputs, where that has one shape on both sides.
std::vector<Link> final_results(Pair& pair, const Matching& matching, const RunPair& run_pair);

}  // namespace layerdiff
