// How much error rounding may cause. docs/verdict.md gives the reasons for these figures.
#pragma once

#include "analyzer/judge/region.h"

namespace layerdiff {

struct Precision {
  std::string name = "float64";
  double epsilon = 0x1p-52;

  bool is_reduced() const { return epsilon > kFloat32Epsilon; }
};

inline const Precision kTf32{"TF32", 0x1p-10};

inline Precision coarser(const Precision& a, const Precision& b) { return b.epsilon > a.epsilon ? b : a; }

Precision precision_of(DType dtype);
// Of its results, or TF32 where a GPU was allowed to use that.
Precision precision_of(const Program& program, const Step& step);
// The coarsest of its steps and tensors, weights aside.
Precision precision_of(const Program& program, const Region& region);

// The coarsest of a stretch of steps.
Precision precision_of(const Program& program, StepId begin, StepId end, Op left_out = {});

// How far a correct kernel may be from the exact result of these steps, if they are well conditioned.
double kernel_allowance(const Program& program, const Region& region, const Precision& precision);

// How far two correct ways of preparing an input may be from each other.
double input_allowance(const Precision& precision);

// How far the outputs of two correct programs may drift apart through all their layers.
double output_allowance(const Precision& precision);

}  // namespace layerdiff
