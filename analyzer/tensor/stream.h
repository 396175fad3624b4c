// Metrics of tensors that are never in memory whole. Each core takes a segment at a time, and the results
// do not depend on how many there are.
#pragma once

#include <optional>

#include "analyzer/tensor/metrics.h"

namespace layerdiff {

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

// One pass. The two have equally many elements; if they are one object, it is read once.
Measurement measure(const Stream& reference, const Stream& candidate, const MeasureOptions& options);
Moments moments(const Stream& values);

// The first NaN or Inf that is on one side only, and otherwise the largest difference.
Shape worst_index(const Tally& tally, DType dtype, const Shape& shape);

}  // namespace layerdiff
