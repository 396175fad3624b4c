#pragma once

#include "analyzer/weights/matrix.h"
#include "analyzer/weights/weight_index.h"

namespace layerdiff {

// Finds the reference's weights in the candidate: whole, as blocks on either side, such as Q, K and V in a
// fused projection, or with their rows in another order.
class WeightPairs : public WeightIndex {
 public:
  explicit WeightPairs(Pair& pair);

  struct Block {
    const Entry* entry = nullptr;
    Geometry reference_features;
    Geometry candidate_features;
  };

  // Only for weights that the candidate does not hold whole.
  std::span<const Block> blocks_of(NodeId reference_weight) const;
  // For two matrices of one size. Null unless one holds the other's rows in another order.
  const Block* reordering(const Matrix& reference, const Matrix& candidate);

 private:
  struct Rows {
    Matrix matrix;
    std::vector<double> fingerprints;
  };

  void find_inside(const std::vector<Rows>& parts, const std::vector<Rows>& wholes, bool reference_is_whole);

  DType precision_ = DType::kFloat32;  // the coarsest of any matrix
  std::unordered_map<NodeId, std::vector<Block>> blocks_;
  std::map<std::pair<NodeId, NodeId>, std::optional<Block>> reorderings_;
};

// `count` features from `first` on.
Geometry feature_range(int64_t first, int64_t count);

}  // namespace layerdiff
