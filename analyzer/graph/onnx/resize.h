#pragma once

#include "analyzer/graph/operators.h"

namespace layerdiff::onnx {

// The attributes that say how a Resize node finds each value.
struct ResizeConvention {
  std::string mode, coordinates, rounding;  // the last is empty unless the mode is "nearest"
  double cubic_coefficient = 0;             // unless it is "cubic"
  bool antialias = false;

  bool operator==(const ResizeConvention&) const = default;
  std::vector<std::pair<std::string, std::string>> attributes() const;
};

// Of a Resize node, or of the one that would compute the same as an ATen operator. Empty for any other.
std::optional<ResizeConvention> resize_convention(const Schema& schema, const Operator& op);

}  // namespace layerdiff::onnx
