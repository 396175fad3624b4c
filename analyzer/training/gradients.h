#pragma once

#include "analyzer/training/trained.h"

namespace layerdiff {

using Which = std::optional<Tensor> Course::*;

// Holds gradients to an allowance. One that is zero but for rounding is measured against its neighbours.
class GradientGauge {
 public:
  explicit GradientGauge(const StepPair& steps);

  static double allowance_for(const StepPair& steps);
  double allowance() const { return allowance_; }
  double error(const Trained& it, Which which, const Array& wanted, const Array& got) const;
  // Those whose error is above `margin` allowances, in the order in which the backward pass reaches them.
  std::vector<const Trained*> differing(Which which, double margin = 1) const;

 private:
  // The largest root mean square of the reference's gradients, in the module or the model.
  struct Sizes {
    std::map<ModuleId, double> by_module;
    double largest = 0;
  };

  const StepPair& steps_;
  double allowance_ = 0;
  Sizes raw_, at_step_;
};

// Gives the reference's raw gradients the values that they would have at what `rerun` now holds. `recorded`
// is the same step, unchanged, on which calculus has to give what autograd gave. Returns false if it cannot.
bool derive_gradients(StepPair& steps, Rerun& rerun, const TrainingStep& recorded);

struct GradientFacts {
  const StepPair* earlier = nullptr;
  size_t ranks = 1;
};

Finding explain_gradients(const StepPair& steps, const GradientGauge& gauge, const GradientFacts& facts);

}  // namespace layerdiff
