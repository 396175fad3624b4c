// The inner loops of the metrics, over `count` real numbers. A complex one counts as two.
#pragma once

#include "analyzer/tensor/metrics.h"
#include "recorder/instructions.h"

namespace layerdiff {

struct Numbers {
  DType dtype;
  const std::byte* data;

  Numbers from(int64_t position) const { return {dtype, data + position * info(info(dtype).component).size}; }
  double at(int64_t position) const;
};

Tally tally_of(Numbers reference, Numbers candidate, int64_t count, Instructions = best_instructions());
Moments moments_of(Numbers numbers, int64_t count, Instructions = best_instructions());
int64_t count_outside(Numbers reference, Numbers candidate, int64_t count, Tolerance tolerance);

// Takes in the tally of the numbers that follow, from `position` on.
void append_tally(Tally& tally, const Tally& later, int64_t position);

}  // namespace layerdiff
