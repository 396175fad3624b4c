// The features of linear layers.
#pragma once

#include "analyzer/weights/pair.h"

namespace layerdiff {

// The output features that two linear layers have in common, where one fuses several layers or lists its
// features in another order. Both geometries have one shape, and count features.
struct Share {
  StepId candidate = kNone;
  Geometry reference_features;
  Geometry candidate_features;
  StepId bias = kNone;  // the candidate's step that adds it, if that is a step of its own
};

// One number for each feature, equal for rows that hold the same values once rounded to `precision`.
// Empty if the values are missing.
std::vector<double> row_fingerprints(const Program& program, const Matrix& matrix, DType precision);

// For two matrices of one size whose values differ: for each of the reference's features, the candidate's
// that is nearly the same. Empty if one has none, or if they are in order.
std::vector<double> like_features(const Pair& pair, const Matrix& reference, const Matrix& candidate);

// A view of some features of a tensor, which come last in it. Empty if they are not all in `dim`.
std::optional<Tensor> select_features(Tensor tensor, size_t dim, const Geometry& features);

// The elements of a share's weights, biases or results on each side, in corresponding order.
using TensorPair = std::optional<std::pair<Tensor, Tensor>>;
TensorPair shared_weights(const Pair& pair, StepId reference, const Share& share);
TensorPair shared_biases(const Pair& pair, StepId reference, const Share& share);
TensorPair shared_results(const Pair& pair, StepId reference, const Share& share);

}  // namespace layerdiff
