// Where a port writes a computation out in its own way, two steps of one kind are often no counterparts.
#pragma once

#include "analyzer/align/alignment.h"

namespace layerdiff {

// Sets Step::follows_layer. Masks and tables are built in many ways, and say nothing of how alike two
// programs are.
void mark_activations(Program& program);

// Whether a matched step lies among more unmatched ones than a single mistake would leave.
bool is_in_rewrite(const Pair& pair, const Matching& matching, StepId reference);

// Takes back the matches within rewrites that neither values nor dataflow bear out.
void drop_chance_matches(Pair& pair, const RunPair& run_pair, Matching& matching);

}  // namespace layerdiff
