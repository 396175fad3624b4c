// Runs that generate a sequence token by token.
#pragma once

#include "analyzer/align/alignment.h"

namespace layerdiff {

// Whether the run reads anything that an earlier one computed, as a decoder reads its cache.
bool has_state(const Program& program, const Run& run);

// Whether an input of a run was computed from an earlier run's results, as the next token is.
bool is_fed_back(const Program& program, NodeId input);

// The first lookup whose indices come from outside the run: positions are counted inside it.
StepId token_lookup(const Program& program, const Run& run);

// By run: 0 for a prefill, and n for the nth decode step after it. Other runs are left out.
std::map<int64_t, int64_t> generation_steps(const Program& program);

// What the candidate takes out of a table through views, as table[token] does, where the reference has this
// lookup. kNone if nothing.
NodeId viewed_rows(const Pair& pair, const Matching& matching, const RunPair& run_pair, StepId lookup);

// The link between the tokens that a decode step is fed on each side, if they differ.
std::optional<Link> find_fork(Pair& pair, const Matching& matching, const RunPair& run_pair);

}  // namespace layerdiff
