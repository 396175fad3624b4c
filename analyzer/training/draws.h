// Differences that come from random numbers alone.
#pragma once

#include "analyzer/training/trained.h"

namespace layerdiff {

// Whether every parameter that is not a constant looks like another draw of the reference's.
bool is_other_initialisation(const StepPair& steps);

// Makes an `argument` finding of one about dropout masks that differ, if their rates do too.
void name_other_rate(const StepPair& steps, Finding& finding);

// Whether both sides draw many numbers outside their models, as shuffling does, and get other ones.
bool draws_other_data(const Program& reference, const Program& candidate);

}  // namespace layerdiff
