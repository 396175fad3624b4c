// From a trace on disk to programs, and from a program back to its source.
#pragma once

#include "analyzer/graph/program.h"

namespace layerdiff {

using Programs = std::vector<std::shared_ptr<Program>>;

// The processes of a trace or a sketch that ran a model, by rank and then by age. Where none did, the busiest
// one. Throws Error, with the cause, for a directory that is no trace or holds no operator.
Programs load_programs(const fs::path& trace);

// Completes the scopes that the hook could not know while it recorded.
//
// In a torch::nn model only the operators that read a weight, or run in one of LibTorch's own modules,
// arrive with a name. The others get theirs from their neighbours, and from the forward methods on their
// stack. Operators of a Python method that turned out to be no model call lose their run.
void infer_nn_scopes(ProcessTrace& trace);

// "file:line" in the user's own code, or failing that a function's name. Empty if neither is known.
std::string source_location(const ProcessTrace& trace, SiteId site);

}  // namespace layerdiff
