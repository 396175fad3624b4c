// Which elements two views of one storage have in common.
#pragma once

#include <optional>

#include "recorder/geometry.h"

namespace layerdiff {

// The number of stored elements that both touch. Empty if their strides do not nest.
std::optional<int64_t> shared_elements(const Geometry& a, const Geometry& b);
// An expanded view touches fewer elements than it has.
int64_t stored_elements(const Geometry& geometry);

// Whether every element of `inner` is one of `outer`. False may mean "cannot tell".
bool covers(const Geometry& outer, const Geometry& inner);
// True may mean "cannot tell".
bool may_overlap(const Geometry& a, const Geometry& b);

}  // namespace layerdiff
