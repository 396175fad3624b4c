#pragma once

#include "analyzer/graph/program.h"

namespace layerdiff {

// The processes of a trace that ran a model, by rank and then by age. Where none did, the busiest one.
// Throws Error, with the cause, for a directory that is no trace or holds no operator.
std::vector<std::unique_ptr<Program>> load_programs(const std::filesystem::path& trace);

}  // namespace layerdiff
