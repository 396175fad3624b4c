// What the user must know besides the findings: notes, and the doubts that forbid a match.
#pragma once

#include "analyzer/compare/report.h"
#include "analyzer/judge/assessment.h"

namespace layerdiff {

void note_limits_of_replay(const Assessment& assessment, Report& report);
void note_runs(const Pair& pair, const std::vector<Alignment>& alignments, size_t unpaired_runs,
               Report& report);
// After the findings and layers are in.
void note_outputs(const Pair& pair, bool has_fixed_tolerance, Report& report);
// Last, since reading a trace is what finds damage in it.
void note_traces(const Pair& pair, Report& report);

}  // namespace layerdiff
