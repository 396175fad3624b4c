#pragma once

#include "analyzer/quantization/edits.h"

namespace layerdiff {

// A factor on a product's result that belongs to its weight.
struct LateScale {
  StepId step = kNone;
  NodeId node = kNone;       // of the scales, unless they are a number
  Array factors;             // one for each feature, or one for all
  std::vector<StepId> path;  // from the product to that step
  bool is_direct = true;     // and not by way of a product with the input's scale
};

// Those with a factor for each feature come first.
std::vector<LateScale> late_scales(const Program& program, StepId id, const Operand& weight);

// Once the weight has been given that factor.
void take_out(const Program& program, const LateScale& scale, Edits& edits);

}  // namespace layerdiff
