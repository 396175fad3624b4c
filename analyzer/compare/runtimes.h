// The parts of a comparison that every runtime but LibTorch needs.
#pragma once

#include "analyzer/compare/comparison.h"
#include "analyzer/graph/load.h"

namespace layerdiff {

// A program may run PyTorch too, as a script does that converts a model and then tries the file.
void choose_runtimes(Programs& references, Programs& candidates, Report& report);

// Whoever converts a model to a narrower type knows that, and looks for what else there is.
void put_rounding_last(const Program& candidate, Report& report);

}  // namespace layerdiff
