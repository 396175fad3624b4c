// What the user must know besides the findings and the obligations.
#pragma once

#include "analyzer/compare/report.h"
#include "analyzer/judge/assessment.h"

namespace layerdiff {

void note_limits_of_replay(const Assessment& assessment, Report& report);
// After the findings are in.
void note_runs(const Pair& pair, const std::vector<Alignment>& alignments, const RunPairing& runs,
               Report& report);
// Last, since reading a trace is what finds damage in it.
void note_traces(const Pair& pair, Report& report);

// What the figures rest on, where the reference is a sketch.
void note_sketch(size_t recomputed_steps, Report& report);

}  // namespace layerdiff
