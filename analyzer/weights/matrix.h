// The weight of a linear layer, seen as one row for each output feature however it is stored.
#pragma once

#include "analyzer/align/matching.h"

namespace layerdiff {

struct Matrix {
  NodeId node = kNone;
  size_t feature_dim = 0;
  int64_t features = 0;
  int64_t inputs = 0;
  bool is_left_factor = false;  // as in W @ x, whose result has one column for each token
};

// Empty unless the step multiplies by a stored matrix.
std::optional<Matrix> matrix_of(const Program& program, const Step& step);

// One number for each feature, equal for rows that hold the same values once rounded to `precision`.
// Empty if the values are missing.
std::vector<double> row_fingerprints(const Program& program, const Matrix& matrix, DType precision);

// A view of some features of a tensor, which come last in it. Empty if they are not all in `dim`.
std::optional<Tensor> select_features(Tensor tensor, size_t dim, const Geometry& features);

// The elements of a share's weights, biases or results on each side, in corresponding order.
std::optional<std::pair<Tensor, Tensor>> shared_weights(const Pair& pair, StepId reference,
                                                        const Share& share);
std::optional<std::pair<Tensor, Tensor>> shared_biases(const Pair& pair, StepId reference,
                                                       const Share& share);
std::optional<std::pair<Tensor, Tensor>> shared_results(const Pair& pair, StepId reference,
                                                        const Share& share);

}  // namespace layerdiff
