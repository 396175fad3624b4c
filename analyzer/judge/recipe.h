// Whether two regions say the same thing, as far as can be told without running them.
#pragma once

#include "analyzer/judge/region.h"

namespace layerdiff {

struct ArgumentDifference {
  StepId reference_step = kNone;
  StepId candidate_step = kNone;
  size_t argument = 0;  // of the reference's step
  Value reference;
  Value candidate;
};

// A number, also where a traced program holds it in a tensor. Other values are returned as they are.
Value plain_value(const Program& program, const Step& step, size_t argument);
std::optional<double> as_number(const Value& value);
std::string to_string(const Value& value);

// Among the arguments that both steps have. Tensors count only where one side has none.
std::vector<ArgumentDifference> argument_differences(const Pair& pair, StepId reference, StepId candidate);

// The operand of the candidate's step that has the part of this weight, and whether it is held transposed.
std::pair<const Operand*, bool> counterpart_weight(const Pair& pair, const Matching& matching,
                                                   StepId reference, const Operand& weight, StepId candidate);

Array transposed(const Array& matrix);

// The coarsest dtype among both regions' weights.
DType weight_precision(const Pair& pair, const Regions& regions);

// The same steps, with the same arguments and weights, on the same tensors.
bool same_recipe(Pair& pair, const Matching& matching, const Regions& regions);

}  // namespace layerdiff
