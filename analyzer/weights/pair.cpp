#include "analyzer/weights/pair.h"

#include <algorithm>
#include <cmath>

#include "recorder/error.h"

namespace layerdiff {
namespace {

// Equal for geometries that list the same storage in the same order.
std::vector<std::pair<int64_t, int64_t>> traversal(const Geometry& geometry) {
  if (geometry.is_contiguous()) return {{geometry.numel(), 1}};
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (size_t dim = 0; dim < geometry.shape.size(); ++dim) {
    if (geometry.shape[dim] != 1) axes.emplace_back(geometry.shape[dim], geometry.strides[dim]);
  }
  return axes;
}

}  // namespace

double cast_tolerance(const Geometry& geometry, DType dtype) {
  // Rounding errors average out over a large tensor.
  const double rounding = std::max(epsilon(geometry.dtype), epsilon(dtype)) *
                          std::min(1.0, kCastAveraging / std::sqrt(static_cast<double>(geometry.numel())));
  return (geometry.dtype == dtype ? 0 : rounding) + kMomentNoise;
}

bool Pair::known_identical(NodeId reference_node, NodeId candidate_node, bool transposed) const {
  const Geometry& a = reference.geometry(reference_node);
  Geometry b = candidate.geometry(candidate_node);
  if (transposed) {
    std::ranges::reverse(b.shape);
    std::ranges::reverse(b.strides);
  }
  if (a.dtype != b.dtype || traversal(a) != traversal(b)) return false;
  const auto hash = reference.storage_hash(reference_node);
  return hash && hash == candidate.storage_hash(candidate_node);
}

const std::optional<Moments>& Pair::moments_of(const Program& side, NodeId node) {
  const auto [entry, is_new] = moments_[&side == &reference ? 0 : 1].try_emplace(node);
  if (!is_new) return entry->second;
  try {
    entry->second = moments(side.store(), side.tensor(node));
  } catch (const DamagedTrace&) {
    entry->second.reset();
  }
  return entry->second;
}

double Pair::dissimilarity(NodeId reference_node, NodeId candidate_node) {
  if (reference.numel(reference_node) != candidate.numel(candidate_node)) return INFINITY;
  const auto hash = reference.storage_hash(reference_node);
  if (hash && hash == candidate.storage_hash(candidate_node)) return 0;
  const auto& a = moments_of(reference, reference_node);
  const auto& b = moments_of(candidate, candidate_node);
  return a && b ? distance(*a, *b) : INFINITY;
}

bool Pair::same_weight(NodeId reference_node, NodeId candidate_node) {
  return dissimilarity(reference_node, candidate_node) <=
         cast_tolerance(reference.geometry(reference_node), candidate.dtype(candidate_node));
}

bool Pair::equal_weights(const Tensor& reference_weight, const Tensor& candidate_weight) {
  const auto [known, is_new] = equal_weights_.try_emplace({reference_weight, candidate_weight});
  if (!is_new) return known->second;
  const DType a = reference_weight.geometry.dtype, b = candidate_weight.geometry.dtype;
  try {
    if (a == b) {
      return known->second = std::ranges::equal(bytes_of(reference.values(reference_weight)),
                                                bytes_of(candidate.values(candidate_weight)));
    }
    const DType coarser = epsilon(a) > epsilon(b) ? a : b;
    return known->second =
               layerdiff::deviation(read_widened_weight(reference.store(), reference_weight, coarser),
                                    read_widened_weight(candidate.store(), candidate_weight, coarser)) == 0;
  } catch (const DamagedTrace&) {
    return false;  // the program remembers the damage for the report
  }
}

bool Pair::equal_weights(NodeId reference_node, NodeId candidate_node, bool transposed) {
  if (known_identical(reference_node, candidate_node, transposed)) return true;
  Tensor offered = candidate.tensor(candidate_node);
  if (transposed) {
    std::ranges::reverse(offered.geometry.shape);
    std::ranges::reverse(offered.geometry.strides);
  }
  return equal_weights(reference.tensor(reference_node), offered);
}

double Pair::deviation(NodeId reference_node, NodeId candidate_node) const {
  if (known_identical(reference_node, candidate_node)) return 0;
  const auto measured = meter.measure(reference.tensor(reference_node), candidate.tensor(candidate_node));
  return measured ? measured->metrics.deviation : INFINITY;
}

}  // namespace layerdiff
