// Finds the weights that a quantised one was made from, by their contents.
#pragma once

#include "analyzer/graph/program.h"

namespace layerdiff {

inline Tensor turned(Tensor matrix) {
  std::ranges::reverse(matrix.geometry.shape);
  std::ranges::reverse(matrix.geometry.strides);
  return matrix;
}

// An operand that a layer could take as its matrix or kernel.
bool is_matrix_operand(const Program& program, const Step& step, const Operand& operand);
// Whether its output features come last. It then has two dimensions.
bool has_features_last(const Program& program, const Step& step, const Operand& operand);
// Reads only a few elements.
bool may_be_rounded(const Program& program, const Tensor& tensor);

// Some rows of a weight, one for each feature.
struct SourcePart {
  const Program* program = nullptr;
  Tensor rows;
  const Step* layer = nullptr;
  const Step* norm = nullptr;  // the batch norm that follows, if it could be folded in
  std::optional<double> eps;   // with which it is

  Array values() const;
  // Empty unless it is folded.
  std::optional<Array> bias() const;
};

Array joined_values(const std::vector<SourcePart>& parts);

class WeightSources {
 public:
  explicit WeightSources(const Program& other);

  // The parts that resemble a matrix most, from its first row to its last. None if some rows resemble
  // nothing.
  std::vector<SourcePart> find(const Array& matrix);

  // The stored tensors of this size, and the biases that folding a batch norm gives.
  std::vector<Array> of_size(int64_t count) const;

 private:
  const std::vector<double>& sample(const SourcePart& part);
  std::vector<SourcePart> parts_for(int64_t rows, int64_t columns, bool is_whole) const;

  const Program& other_;
  std::vector<SourcePart> wholes_;
  std::map<std::pair<Tensor, bool>, std::vector<double>> samples_;
};

// Of what the layers take as their matrices.
std::set<Hash> matrix_hashes(const Program& program);

}  // namespace layerdiff
