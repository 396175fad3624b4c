#pragma once

#include "analyzer/tensor/array.h"

namespace layerdiff {

// How far a candidate's values are from the reference's. Errors cover the elements finite on both sides.
struct Metrics {
  bool identical = false;
  double max_abs = 0;
  double rel_l2 = 0;
  double cosine = 1;
  // The one figure that verdicts use: relative L2, unless a few elements or the unmasked ones are further
  // off. Infinite if a NaN or Inf is on one side only.
  double deviation = 0;
  Shape worst_index;
  double worst_reference = 0;
  double worst_candidate = 0;
  Tally tally;
};

// The arrays have equally many elements. `device` computes the sums if it is not null.
Metrics measure(const Array& reference, const Array& candidate, Engine* device = nullptr);

// Infinite if the arrays cannot be compared element by element.
double deviation(const Array& reference, const Array& candidate);
bool comparable(const Array& reference, const Array& candidate);

struct Tolerance {
  double atol = 0;
  double rtol = 0;
};

// The elements for which |candidate - reference| > atol + rtol |reference|.
int64_t count_outside(const Array& reference, const Array& candidate, Tolerance tolerance);

// A summary that does not depend on the order of the elements.
struct Moments {
  double sum = 0;
  double magnitude = 0;
  double squares = 0;
};

Moments moments(const Array& array);
double distance(const Moments& a, const Moments& b);

}  // namespace layerdiff
