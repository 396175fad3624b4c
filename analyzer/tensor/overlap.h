// Which elements two views have in common.
#pragma once

#include <optional>

#include "recorder/records.h"

namespace layerdiff {

// The number of stored elements that both touch. Empty if their strides do not nest.
std::optional<int64_t> shared_elements(const Geometry& a, const Geometry& b);
// An expanded view touches fewer elements than it has.
int64_t stored_elements(const Geometry& geometry);

// Whether every element of `inner` is one of `outer`. False may mean "cannot tell".
bool covers(const Geometry& outer, const Geometry& inner);
// True may mean "cannot tell".
bool may_overlap(const Geometry& a, const Geometry& b);

inline bool has_same_layout(const Geometry& a, const Geometry& b) {
  if (a.shape != b.shape) return false;
  for (size_t dim = 0; dim < a.shape.size(); ++dim) {
    if (a.shape[dim] != 1 && a.strides[dim] != b.strides[dim]) return false;
  }
  return true;
}

// The elements of `candidate` that `view` takes of `reference`. Empty unless the two are laid out alike.
inline std::optional<Tensor> same_view(const Geometry& reference, const Geometry& view,
                                       const Tensor& candidate) {
  const Geometry& other = candidate.geometry;
  const bool are_rows =
      reference.is_contiguous() && other.is_contiguous() && reference.numel() == other.numel();
  if (view.dtype != reference.dtype || (!are_rows && !has_same_layout(reference, other))) return std::nullopt;
  Tensor result = candidate;
  result.geometry = {other.dtype, view.shape, view.strides, view.offset - reference.offset + other.offset};
  return result;
}

}  // namespace layerdiff
