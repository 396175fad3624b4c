#pragma once

#include "analyzer/graph/dataflow.h"
#include "analyzer/tensor/meter.h"

namespace layerdiff {

enum class Side : uint8_t { kReference, kCandidate };

// The two programs under comparison, and cheap ways to ask whether their tensors are alike.
class Pair {
 public:
  Pair(const Program& reference_program, const Program& candidate_program, MeasureOptions options = {})
      : reference(reference_program),
        candidate(candidate_program),
        meter(reference.store(), candidate.store(), options) {}

  const Program& reference;
  const Program& candidate;
  mutable Meter meter;

  // Bit for bit and in the same order, decided from hashes alone. False may also mean "cannot tell".
  bool known_identical(NodeId reference_node, NodeId candidate_node, bool transposed = false) const;

  // Near 0 if the tensors hold the same values in any order. Infinite if their sizes differ or one is
  // missing.
  double dissimilarity(NodeId reference_node, NodeId candidate_node);

  // Whether one weight is the other, perhaps rearranged or cast to the other's dtype.
  bool same_weight(NodeId reference_node, NodeId candidate_node);

  // The same values in the same order, once both are rounded to the coarser dtype.
  bool equal_weights(const Tensor& reference_weight, const Tensor& candidate_weight);
  bool equal_weights(NodeId reference_node, NodeId candidate_node, bool transposed);

  // The sum of the absolute values, or 0 if they are missing.
  double magnitude(const Program& side, NodeId node) {
    return moments_of(side, node).value_or(Moments()).magnitude;
  }

  // Infinite if the values are missing.
  double deviation(NodeId reference_node, NodeId candidate_node) const;

 private:
  const std::optional<Moments>& moments_of(const Program& side, NodeId node);

  std::array<std::unordered_map<NodeId, std::optional<Moments>>, 2> moments_;  // by side
  std::map<std::pair<Tensor, Tensor>, bool> equal_weights_;
};

// How far a cast to `dtype` can move a tensor's moments.
double cast_tolerance(const Geometry& geometry, DType dtype);

}  // namespace layerdiff
