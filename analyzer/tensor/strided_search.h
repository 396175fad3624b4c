#pragma once

#include <optional>
#include <span>

#include "recorder/geometry.h"

namespace layerdiff {

// A view of `offered` that lists the `wanted` values in order, each within `tolerance`: any mix of reshape,
// permute, slice and repeat. `offered` is in the logical order of `layout`, whose storage the view refers to.
std::optional<Geometry> find_view(std::span<const double> wanted, std::span<const double> offered,
                                  const Geometry& layout, double tolerance);

}  // namespace layerdiff
