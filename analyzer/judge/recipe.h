// Whether two regions say the same thing, as far as can be told without running them.
#pragma once

#include "analyzer/graph/arguments.h"
#include "analyzer/judge/region.h"

namespace layerdiff {

// Among the arguments that both steps have under one name. Tensors count only where one side has none.
bool same_arguments(const Pair& pair, StepId reference, StepId candidate);
bool same_weights(Pair& pair, const Matching& matching, StepId reference, StepId candidate);

// The operand of the candidate's step that has the part of this weight, and whether it is held transposed.
std::pair<const Operand*, bool> counterpart_weight(const Pair& pair, const Matching& matching,
                                                   StepId reference, const Operand& weight, StepId candidate);

Array transposed(const Array& matrix);

// The coarsest dtype among both regions' weights.
DType weight_precision(const Pair& pair, const Regions& regions);

// The same steps, with the same arguments and weights, on the same tensors.
bool same_recipe(Pair& pair, const Matching& matching, const Regions& regions);

}  // namespace layerdiff
