#pragma once

#include <optional>

#include "recorder/records.h"

namespace layerdiff {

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
  if (!are_rows && !has_same_layout(reference, other)) return std::nullopt;
  Tensor result = candidate;
  result.geometry = {other.dtype, view.shape, view.strides, view.offset - reference.offset + other.offset};
  return result;
}

}  // namespace layerdiff
