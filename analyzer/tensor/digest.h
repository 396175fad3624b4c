// What a sketch keeps of a tensor, and what that tells of another.
#pragma once

#include "analyzer/tensor/stored_values.h"

namespace layerdiff {

// Throws DamagedTrace.
Digest digest_of(const TensorStore& store, const Tensor& tensor);

// A row or a column of a weight. A factor changes only its length, and the sign of its direction.
struct Line {
  float direction = 0, length = 0;
};

// The rows of float64 values that count as `count` rows.
std::vector<Line> profile_rows(const Array& values, int64_t count);

// That of the same elements, in any order. Null if there is none.
const Digest* find_digest(const TensorStore& store, const Tensor& tensor);

// How far `values` are from those of the `view` of the digested elements. Empty if the digest cannot tell.
std::optional<Metrics> estimate(const Digest& digest, const Geometry& view, const Array& values);

}  // namespace layerdiff
