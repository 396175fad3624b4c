// Which operands are weights, and which steps feed which.
#pragma once

#include <algorithm>

#include "analyzer/graph/program.h"

namespace layerdiff {

// Tells each step's weights from its activations, and gives it its parents and children.
void connect_steps(Program& program);

// For operands that only the other program shows to be weights.
void declare_weights(Program& program, const std::vector<std::pair<StepId, NodeId>>& uses);

// A layer's weight that the run makes from others, as weight_norm does.
bool is_computed_weight(const Program& program, const Step& layer, const Operand& operand);
bool computes_weight(const Program& program, StepId step);

// The factor of a product that the run makes of one weight alone, as a norm does of 1 + weight. Null if none.
const Operand* computed_gain(const Program& program, const Step& step);

// The largest of a step's weights, which identifies it best.
NodeId main_weight(const Program& program, const Step& step);

// The weight of a linear layer, seen as one row for each output feature however it is stored.
struct Matrix {
  NodeId node = kNone;
  size_t feature_dim = 0;
  int64_t features = 0;
  int64_t inputs = 0;
  bool is_left_factor = false;  // as in W @ x, whose result has one column for each token
};

// Empty unless the step multiplies by a stored matrix.
std::optional<Matrix> matrix_of(const Program& program, const Step& step);

// The steps reached from `seeds` along `edges`, nearest first. The search goes on past those that `passes`.
std::vector<StepId> reach(const Program& program, const std::vector<StepId>& seeds,
                          std::vector<StepId> Step::* edges, const auto& passes) {
  std::vector<StepId> found;
  const auto visit = [&](StepId from) {
    for (const StepId next : program.steps[from].*edges) {
      if (found.size() >= kSearchLimit) return;
      if (std::ranges::find(found, next) == found.end()) found.push_back(next);
    }
  };
  std::ranges::for_each(seeds, visit);
  for (size_t i = 0; i < found.size(); ++i) {
    if (passes(found[i])) visit(found[i]);
  }
  return found;
}

}  // namespace layerdiff
