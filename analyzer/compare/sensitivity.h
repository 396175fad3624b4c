#pragma once

#include "analyzer/compare/comparison.h"

namespace layerdiff {

// For the first paired run of each model. A module whose own error is only float32's rounding is left out.
void add_sensitivity(const Assessment& assessment, const Assessment::Progress& progress, Report& report);

}  // namespace layerdiff
