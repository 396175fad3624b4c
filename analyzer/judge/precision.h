// How much error rounding may cause. docs/verdict.md gives the reasons for these figures.
#pragma once

#include "analyzer/judge/region.h"

namespace layerdiff {

struct Precision {
  std::string name = "float64";
  double epsilon = 0x1p-52;
  // Of the dtypes alone. TF32 rounds inside a kernel, so it is no reason for two replays to differ.
  double stored_epsilon = epsilon;

  bool is_reduced() const { return epsilon > kFloat32Epsilon; }
};

inline const Precision kTf32{"TF32", 0x1p-10, kFloat32Epsilon};

// Whether a GPU may have computed a step in TF32. cuDNN does so unless it is told otherwise.
enum class Tf32 : uint8_t { kNo, kByDefault, kByChoice };
Tf32 use_of_tf32(const Program& program, const Step& step);

inline Precision coarser(const Precision& a, const Precision& b) {
  Precision both = b.epsilon > a.epsilon ? b : a;
  both.stored_epsilon = std::max(a.stored_epsilon, b.stored_epsilon);
  return both;
}

Precision precision_of(DType dtype);
// Of its results, or TF32 where its use of that is at least `counted`.
Precision precision_of(const Program& program, const Step& step, Tf32 counted);
// The coarsest of its steps and tensors, weights aside.
Precision precision_of(const Program& program, const Region& region, Tf32 counted = Tf32::kByDefault);

// The coarsest that the program asked for in a stretch of steps, copies aside.
Precision chosen_precision(const Program& program, StepId begin, StepId end);

// How far a correct kernel may be from the exact result of these steps, if they are well conditioned.
double kernel_allowance(const Program& program, const Region& region, const Precision& precision);

// How far two correct ways of preparing an input may be from each other.
double input_allowance(const Precision& precision);

// How far the outputs of two correct programs may drift apart through all their layers.
double output_allowance(const Precision& precision);

}  // namespace layerdiff
