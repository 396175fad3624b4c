// Runs that generate a sequence token by token.
#pragma once

#include "analyzer/graph/dataflow.h"

namespace layerdiff {

// Whether the run reads anything that an earlier one of its model computed, as a decoder reads its cache.
bool has_state(const Program& program, const Run& run);

// Whether an input of a run was computed from an earlier run's results, as the next token is.
bool is_fed_back(const Program& program, NodeId input);

// kNone if the lookup has none.
NodeId indices_of(const Program& program, StepId lookup);

// The first lookup whose indices come from outside the run: positions are counted inside it.
StepId token_lookup(const Program& program, const Run& run);

// The length of the sequence that a step of a language model looks up. 0 for any other step.
int64_t tokens_at(const Program& program, StepId lookup);

// Whether it has a score for each row of one of the run's tables, as a language model's output does.
bool scores_tokens(const Program& program, const Run& run, NodeId output);

// By run: 0 for a prefill, and n for the nth decode step after it. Other runs are left out.
std::map<int64_t, int64_t> generation_steps(const Program& program);

// Empty unless the tensor is one sequence of integers, whose values were recorded.
Shape token_ids(const Program& program, NodeId tokens);

}  // namespace layerdiff
