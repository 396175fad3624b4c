#include "analyzer/render/page/scale.h"

#include <cmath>

#include "analyzer/tuning.h"

namespace layerdiff {
namespace {

// A mask's values are left out of a range that they would stretch by this factor.
constexpr double kMaskStretch = 50;

}  // namespace

Range range_of(std::span<const double> first, std::span<const double> second) {
  Range all{INFINITY, -INFINITY};
  double lowest_unmasked = INFINITY;
  for (const auto side : {first, second}) {
    for (const double value : side) {
      if (!std::isfinite(value)) continue;
      all = {std::min(all.low, value), std::max(all.high, value)};
      if (value >= kMaskedBelow) lowest_unmasked = std::min(lowest_unmasked, value);
    }
  }
  if (all.low > all.high) return {};
  const double unmasked_width = all.high - lowest_unmasked;
  if (unmasked_width > 0 && all.high - all.low > kMaskStretch * unmasked_width) all.low = lowest_unmasked;
  return all;
}

}  // namespace layerdiff
