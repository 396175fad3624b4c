// Operators that quantise, or that compute on quantised tensors.
#pragma once

#include "analyzer/graph/portable.h"

namespace layerdiff {

// What an operator would compute if it rounded nothing.
struct UnroundedMeaning {
  std::vector<PortableCall> calls;  // in order; none if the table cannot express it
  bool rounds_input = false;        // with a scale that it finds as it runs
  bool gives_levels = false;        // as integers
};

// False for most programs, which then need no further look.
bool may_have_unrounded_meaning(const ProcessTrace& trace);
UnroundedMeaning unrounded_meaning(const ProcessTrace& trace, const Operator& op, const Settings* settings);

// Whether the program says which scale the result gets.
bool is_given_scale(const Schema& schema);

// Of an operator that turns plain tensors into levels, or back, or both.
struct QuantizerArguments {
  bool rounds = false, scales_back = false;
  Value scale, zero_point, lowest, highest;  // numbers or tensors
  std::optional<int64_t> axis;               // without it, several scales each cover a stretch of elements
};
std::optional<QuantizerArguments> quantizer_arguments(const Schema& schema, const Operator& op);

// Of an operator that only copies its one argument.
Schema copy_schema();

}  // namespace layerdiff
