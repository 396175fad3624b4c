#pragma once

#include <optional>

#include "analyzer/tensor/array.h"

namespace layerdiff {

struct Element {
  Shape index;
  double reference = 0, candidate = 0;
};

// How far a candidate's values are from the reference's. Errors cover the elements finite on both sides.
struct Metrics {
  bool identical = false;
  bool is_estimate = false;  // from a sketch, which knows no element: `max_abs` is then the root mean square
  double max_abs = 0;
  double rel_l2 = 0;
  double cosine = 1;
  // The one figure that verdicts use: relative L2, unless a few elements or the unmasked ones are further
  // off. Infinite if a NaN or Inf is on one side only.
  double deviation = 0;
  Element worst;
  Tally tally;
};

// The arrays have equally many elements. `device` computes the sums if it is not null.
Metrics measure(const Array& reference, const Array& candidate, Engine* device = nullptr);

// Infinite if the arrays cannot be compared element by element.
double deviation(const Array& reference, const Array& candidate);
// The same, but large values excuse an error only if they have one of that size themselves.
double deviation_beside_large(const Array& reference, const Array& candidate);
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

// Values in logical order. Those that are not in memory yet have no `array.data`, and `read` fetches them.
struct Stream {
  Array array;
  std::function<void(ByteRange range, std::byte* into)> read;

  // Uses `buffer` if it has to.
  const std::byte* bytes(ByteRange range, std::vector<std::byte>& buffer) const;
};

struct Measurement {
  Metrics metrics;
  int64_t outside_tolerance = 0;
};

struct MeasureOptions {
  Engine* device = nullptr;  // computes the sums if it is not null
  std::optional<Tolerance> tolerance;
};

// One pass, in which each core takes a segment at a time; the results do not depend on how many there are.
// The two have equally many elements; if they are one object, it is read once.
Measurement measure(const Stream& reference, const Stream& candidate, const MeasureOptions& options);
Moments moments(const Stream& values);
double deviation_beside_large(const Stream& reference, const Stream& candidate);

// The first NaN or Inf that is on one side only, and otherwise the largest difference.
Shape worst_index(const Tally& tally, DType dtype, const Shape& shape);

}  // namespace layerdiff
