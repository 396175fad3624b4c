#include "analyzer/align/arrangement.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace layerdiff {
namespace {

constexpr size_t kMaxPermutedRank = 5;
constexpr double kRecognisable = 0.3;

Tensor without_unit_dimensions(Tensor tensor) {
  Geometry& geometry = tensor.geometry;
  for (size_t dim = geometry.shape.size(); dim-- > 0;) {
    if (geometry.shape[dim] != 1) continue;
    geometry.shape.erase(geometry.shape.begin() + static_cast<ptrdiff_t>(dim));
    geometry.strides.erase(geometry.strides.begin() + static_cast<ptrdiff_t>(dim));
  }
  return tensor;
}

NodeId reorder(Pair& pair, NodeId reference, NodeId candidate) {
  const Shape wanted = squeezed(pair.reference.geometry(reference).shape);
  const Tensor base = without_unit_dimensions(pair.candidate.nodes[candidate].tensor);
  if (wanted == base.geometry.shape) return candidate;
  if (pair.deviation(reference, candidate) < kRecognisable) return candidate;
  const auto want = readable_values(pair.reference, reference),
             got = readable_values(pair.candidate, candidate);
  if (!want || !got) return candidate;

  // After an earlier fault the values recognise nothing, and the shape has to decide.
  std::optional<Tensor> best;
  std::pair<double, bool> best_misfit{kRecognisable, true};
  for (const auto& order : dimension_orders(base.geometry.shape.size())) {
    Tensor view = base;
    for (size_t dim = 0; dim < order.size(); ++dim) {
      view.geometry.shape[dim] = base.geometry.shape[order[dim]];
      view.geometry.strides[dim] = base.geometry.strides[order[dim]];
    }
    const double off = deviation(*want, permuted(reshaped(*got, base.geometry.shape), order));
    const std::pair misfit(std::min(off, kRecognisable), view.geometry.shape != wanted);
    if (misfit < best_misfit) std::tie(best, best_misfit) = std::pair(view, misfit);
  }
  return best ? pair.candidate.node_for(*best) : candidate;
}

NodeId part_of(Pair& pair, NodeId reference, NodeId candidate) {
  const Tensor whole = pair.reference.nodes[reference].tensor;
  const Shape wanted = squeezed(pair.candidate.geometry(candidate).shape);
  for (size_t dim = 0; dim + 1 < whole.geometry.shape.size(); ++dim) {
    Tensor part = whole;
    part.geometry.shape[dim] = 1;
    if (whole.geometry.shape[dim] == 1 || squeezed(part.geometry.shape) != wanted) continue;
    const NodeId first = pair.reference.node_for(part);
    if (pair.deviation(first, candidate) < kRecognisable / 10) return first;
    part.geometry.offset += (whole.geometry.shape[dim] - 1) * whole.geometry.strides[dim];
    return pair.reference.node_for(part);
  }
  return reference;
}

}  // namespace

std::vector<std::vector<size_t>> dimension_orders(size_t rank) {
  std::vector<size_t> order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::vector<std::vector<size_t>> orders{order};
  while (rank <= kMaxPermutedRank && std::ranges::next_permutation(order).found) orders.push_back(order);
  return orders;
}

Arranged arrange(Pair& pair, NodeId reference, NodeId candidate, bool allow_part) {
  if (pair.reference.numel(reference) == pair.candidate.numel(candidate)) {
    return {reference, reorder(pair, reference, candidate)};
  }
  return {allow_part ? part_of(pair, reference, candidate) : reference, candidate};
}

}  // namespace layerdiff
