// The parts of a comparison that only ONNX Runtime needs.
#pragma once

#include "analyzer/compare/comparison.h"
#include "analyzer/graph/load.h"
#include "analyzer/graph/onnx/calls.h"

namespace layerdiff {

// Explains the calls that failed, blames the optimiser for what a lower level avoids, and notes what was not
// seen.
void settle_onnx_calls(const Assessment& assessment, const RunPairing& runs, Report& report);

using onnx::without_unequal_twins;

}  // namespace layerdiff
