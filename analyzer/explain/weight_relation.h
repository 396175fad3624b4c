#pragma once

#include "analyzer/explain/explanation.h"

namespace layerdiff {

// How a wrong weight relates to the right one.
struct WeightRelation {
  std::string kind;
  std::string description;  // follows the weight's name
  std::string fix;
};

WeightRelation relate_weights(Suspect& suspect, NodeId weight, const Array& wanted, const Array& got);

std::string weight_name(const Program& program, StepId reader, NodeId weight);

// How many steps of the candidate's call read a weight with these contents.
size_t count_readers(Suspect& suspect, NodeId reference_weight);

}  // namespace layerdiff
