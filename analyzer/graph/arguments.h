// An operator's arguments, in a form that does not depend on how a program spells them.
#pragma once

#include "analyzer/graph/program.h"

namespace layerdiff {

// A number, also where a traced program holds it in a tensor. Other values are returned as they are.
Value plain_value(const Program& program, const Step& step, size_t argument);
std::optional<double> as_number(const Value& value);
// Numbers are equal as float32, and any two tensors are.
bool is_same_value(const Value& a, const Value& b);
bool holds_tensor(const Value& value);

std::string to_string(const Value& value);
// As the value of this argument, so an enum or a dtype is a word.
std::string to_string(const Schema& schema, const OperatorKind& kind, size_t argument, const Value& value);

struct NormalArgument {
  std::string name;
  Value value;
  std::string text;
  std::optional<size_t> index;  // among the step's; empty if its spelling of the operator implies it
};

// With common names and with defaults filled in. Those that have no effect on values are left out.
std::vector<NormalArgument> normal_arguments(const Program& program, const Step& step);

// One argument of two steps. It is none for a step that lacks it.
struct ArgumentPair {
  NormalArgument reference, candidate;
  bool differs = false;  // for tensors, only by being there or not
};

std::vector<ArgumentPair> paired_arguments(const Program& reference, const Step& step,
                                           const Program& candidate, const Step& other);

}  // namespace layerdiff
