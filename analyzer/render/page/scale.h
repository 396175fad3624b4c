// How values and indices are fitted to what is drawn.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

namespace layerdiff {

struct Range {
  double low = 0;
  double high = 0;
};

// Of the finite values of both, without an attention mask's if those would dwarf the rest.
Range range_of(std::span<const double> first, std::span<const double> second);

// Where a finite value lies, from 0 to 1. Halving keeps the widest range finite.
inline double share_of(double value, Range range) {
  const double width = range.high / 2 - range.low / 2;
  return width > 0 ? std::clamp((value / 2 - range.low / 2) / width, 0.0, 1.0) : 0.5;
}

inline int64_t divided_up(int64_t count, int64_t by) { return (count + by - 1) / by; }

}  // namespace layerdiff
