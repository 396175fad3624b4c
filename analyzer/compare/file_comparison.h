#pragma once

#include "analyzer/compare/comparison.h"

namespace layerdiff {

// Gets each pair that is compared by name, in the order of the report's layers and in one shape.
using PairObserver = std::function<void(const Layer&, const Array& reference, const Array& candidate)>;

// Each side is a trace, a tensor file or a directory of such files. Two recordings are left to compare();
// anything else is paired by name and held to a tolerance. Throws Error if a side cannot be used at all.
Report compare_paths(const std::filesystem::path& reference, const std::filesystem::path& candidate,
                     const CompareOptions& options, const PairObserver& observe = {});

}  // namespace layerdiff
