// Attributes for which ONNX has more choices than PyTorch, so that another value opens into other steps.
#pragma once

#include "analyzer/graph/operators.h"

namespace layerdiff::onnx {

constexpr double kTorchCubic = -0.75, kTorchSmoothCubic = -0.5;

// How a Resize node finds each value.
struct ResizeConvention {
  std::string mode, coordinates, rounding;  // the last is empty unless the mode is "nearest"
  double cubic_coefficient = 0;             // unless it is "cubic"
  bool antialias = false;
};

// Of a Resize node, or of the one that would compute the same as an ATen operator. Empty for any other.
std::optional<ResizeConvention> resize_convention(const Schema& schema, const Operator& op);

// The same for all such operators, with each attribute as text. One that has no effect is blank.
struct Convention {
  std::string_view op;
  std::vector<std::pair<std::string, std::string>> attributes;
};
std::optional<Convention> convention_of(const Schema& schema, const Operator& op);

// A layer's padding as the pairs that PyTorch's pad takes. Empty if it has none in numbers.
std::optional<Value> padding_in_pairs(const Schema& schema, const Operator& op, size_t axes);

}  // namespace layerdiff::onnx
