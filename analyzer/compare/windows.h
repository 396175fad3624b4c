// Compares two long recordings some runs at a time, and lets go of those that have been judged.
#pragma once

#include "analyzer/compare/comparison.h"
#include "analyzer/compare/indexes.h"
#include "analyzer/formats/name_map.h"

namespace layerdiff {

// Empty wherever that might give another result than reading both whole, and for short or damaged traces.
std::optional<Report> compare_in_windows(const Indexes& references, const fs::path& candidate, NameMap& names,
                                         const CompareOptions& options);

}  // namespace layerdiff
