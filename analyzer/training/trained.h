// The two sides' parameters in one step.
#pragma once

#include <cmath>

#include "analyzer/explain/finding.h"
#include "analyzer/training/parameters.h"
#include "analyzer/training/rerun.h"

namespace layerdiff {

struct Trained {
  const ParameterPair* pair = nullptr;
  Course reference, candidate;
  double rounding = 0;  // that its gradient is known to suffer in float32, as behind a saturated tanh

  const Course& course(Side side) const { return side == Side::kReference ? reference : candidate; }
};

struct StepPair {
  const TrainingStep &reference, &candidate;
  int64_t number = 0;
  std::vector<Trained> trained;  // those that either side updates

  const TrainingStep& step(Side side) const { return side == Side::kReference ? reference : candidate; }
  // The pair's elements. Zeros if the side has no such tensor.
  Array values(const Trained& it, Side side, const std::optional<Tensor>& tensor) const {
    const ParameterPair::End& end = it.pair->end(side);
    return tensor ? paired_part(step(side), *tensor, end) : make_zeros(DType::kFloat64, end.view.shape);
  }
  Array values(const Trained& it, Side side, std::optional<Tensor> Course::* tensor) const {
    return values(it, side, it.course(side).*tensor);
  }
};

// One finding for all these parameters, at the first of them. Its difference shows the two arrays.
Finding finding_at(const StepPair& steps, std::span<const Trained* const> parameters, Phase phase,
                   Explanation explanation, const Array& wanted, const Array& got);

Finding loss_finding(const StepPair& steps, const mistake::OtherLoss& what, std::optional<Proof> proof);

double dot(const Array& a, const Array& b);
// a + factor b
Array combined(const Array& a, double factor, const Array& b);
inline double norm(const Array& a) { return std::sqrt(dot(a, a)); }
double largest(const Array& a);

}  // namespace layerdiff
