// Compares two training loops a step at a time.
#pragma once

#include "analyzer/compare/comparison.h"
#include "analyzer/compare/indexes.h"
#include "analyzer/formats/name_map.h"

namespace layerdiff {

// Empty unless the reference updates parameters and the candidate has a backward pass.
std::optional<Report> compare_training(const Indexes& references, const fs::path& candidate, NameMap& names,
                                       const CompareOptions& options);

}  // namespace layerdiff
