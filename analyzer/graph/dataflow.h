#pragma once

#include "analyzer/graph/program.h"

namespace layerdiff {

// Tells each step's weights from its activations, and gives it its parents and children.
void connect_steps(Program& program);

// For an operand that only a comparison with the other program shows to be a weight.
void declare_weight(Program& program, StepId step, NodeId node);

}  // namespace layerdiff
