#include <algorithm>
#include <numeric>

#include "analyzer/align/passes.h"

namespace layerdiff {
namespace {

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
  const Shape wanted = squeezed(pair.reference.shape(reference));
  const Tensor base = without_unit_dimensions(pair.candidate.tensor(candidate));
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
  return best ? pair.candidate.view(*best) : candidate;
}

// The tensors with only some rows of the larger one, along `dim`.
Arranged with_rows(Pair& pair, Arranged whole, bool of_reference, size_t dim, int64_t first, int64_t count) {
  const Program& program = of_reference ? pair.reference : pair.candidate;
  NodeId& node = of_reference ? whole.reference : whole.candidate;
  Tensor tensor = program.tensor(node);
  tensor.geometry.shape[dim] = count;
  tensor.geometry.offset += first * tensor.geometry.strides[dim];
  node = program.view(tensor);
  whole.is_part = of_reference;
  return whole;
}

// Whether one shape only joins neighbouring dimensions of the other.
bool differ_by_flattening(const Shape& a, const Shape& b) {
  const auto boundaries = [](const Shape& shape) {
    Shape products = squeezed(shape);
    std::partial_sum(products.begin(), products.end(), products.begin(), std::multiplies<>());
    return products;
  };
  const Shape first = boundaries(a), second = boundaries(b);
  return numel(a) == numel(b) &&
         (numel(a) == 0 || std::ranges::includes(first, second) || std::ranges::includes(second, first));
}

std::optional<Arranged> arrange_part(Pair& pair, NodeId reference, NodeId candidate, const Part& part,
                                     bool reorders) {
  const Shape& shape = part.of_reference ? pair.reference.shape(reference) : pair.candidate.shape(candidate);
  std::optional<Arranged> best;
  std::tuple<bool, bool, bool, double> best_misfit;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] % part.total != 0 || (!reorders && dim > 0 && shape[dim] != part.total)) continue;
    const int64_t each = shape[dim] / part.total;
    Arranged cut =
        with_rows(pair, {reference, candidate}, part.of_reference, dim, part.first * each, part.count * each);
    if (reorders) cut.candidate = reorder(pair, cut.reference, cut.candidate);
    if (!reorders &&
        !differ_by_flattening(pair.reference.shape(cut.reference), pair.candidate.shape(cut.candidate)))
      continue;
    // Behind a fault, values that are merely close say less than a dimension of just that size.
    const double off = std::min(pair.deviation(cut.reference, cut.candidate), kRecognisable);
    const std::tuple misfit(off > kEqualInput, off == kRecognisable, each != 1, off);
    if (!best || misfit < best_misfit) std::tie(best, best_misfit) = std::pair(cut, misfit);
  }
  return best;
}

}  // namespace

std::optional<Part> part_for(const Pair& pair, const RunPair& run_pair, NodeId reference, NodeId candidate) {
  const bool is_last_alone =
      run_pair.last_attention != kNone && run_pair.part.value_or(Part()).is_last() &&
      pair.reference.origin(reference) > run_pair.last_attention &&
      pair.reference.numel(reference) == run_pair.tokens * pair.candidate.numel(candidate) &&
      std::ranges::count(pair.reference.shape(reference), run_pair.tokens) > 0;
  return is_last_alone ? Part{true, run_pair.tokens - 1, 1, run_pair.tokens} : run_pair.part;
}

bool are_same_size(const Pair& pair, NodeId reference, NodeId candidate, const std::optional<Part>& part) {
  const int64_t wanted = pair.reference.numel(reference), offered = pair.candidate.numel(candidate);
  if (wanted == offered) return true;
  return part && (part->of_reference ? wanted * part->count == offered * part->total
                                     : wanted * part->total == offered * part->count);
}

std::optional<Arranged> arrange(Pair& pair, NodeId reference, NodeId candidate,
                                const std::optional<Part>& part) {
  if (!are_same_size(pair, reference, candidate, part)) return std::nullopt;
  if (part && pair.reference.numel(reference) != pair.candidate.numel(candidate))
    return arrange_part(pair, reference, candidate, *part, true);
  // Of the same size although the calls are not: it is the last token's alone.
  if (part && !part->is_last()) return std::nullopt;
  return Arranged{reference, reorder(pair, reference, candidate)};
}

std::optional<Arranged> arrange_strictly(Pair& pair, NodeId reference, NodeId candidate,
                                         const std::optional<Part>& part, int64_t tokens) {
  const Shape &wanted = pair.reference.shape(reference), &offered = pair.candidate.shape(candidate);
  if (differ_by_flattening(wanted, offered)) return Arranged{reference, candidate};
  if (part && are_same_size(pair, reference, candidate, part) && numel(wanted) != numel(offered))
    return arrange_part(pair, reference, candidate, *part, false);
  for (const bool of_reference : {true, false}) {
    const Shape& shape = of_reference ? wanted : offered;
    for (size_t dim = shape.size(); dim-- > 0 && tokens > 1;) {
      if (shape[dim] != tokens || dim + 1 == shape.size()) continue;
      const Arranged last = with_rows(pair, {reference, candidate}, of_reference, dim, tokens - 1, 1);
      if (auto arranged = arrange_strictly(pair, last.reference, last.candidate, part)) {
        arranged->is_part |= last.is_part;
        return arranged;
      }
    }
  }
  return std::nullopt;
}

Arranged rows_of_batch(Pair& pair, NodeId reference, NodeId candidate, const std::optional<Part>& part) {
  if (!part) return {reference, candidate};
  const Shape& shape = part->of_reference ? pair.reference.shape(reference) : pair.candidate.shape(candidate);
  if (shape.empty() || shape[0] != part->total) return {reference, candidate};
  return with_rows(pair, {reference, candidate}, part->of_reference, 0, part->first, part->count);
}

Arranged arrange_or_last(Pair& pair, NodeId reference, NodeId candidate) {
  if (const auto whole = arrange(pair, reference, candidate, {})) return *whole;
  const Shape &wanted = pair.reference.shape(reference), &offered = pair.candidate.shape(candidate);
  const bool of_reference = numel(wanted) > numel(offered);
  const Shape& larger = of_reference ? wanted : offered;
  for (size_t dim = 0; dim < larger.size(); ++dim) {
    Shape kept = larger;
    kept[dim] = 1;
    const bool is_column = dim == 1 && larger.size() == 2 && !of_reference;
    if (larger[dim] < 2 || (dim + 1 == larger.size() && !is_column) ||
        squeezed(kept) != squeezed(of_reference ? offered : wanted)) {
      continue;
    }
    const Arranged first = with_rows(pair, {reference, candidate}, of_reference, dim, 0, 1);
    if (pair.deviation(first.reference, first.candidate) < kAlikeValues) return first;
    return with_rows(pair, {reference, candidate}, of_reference, dim, larger[dim] - 1, 1);
  }
  return {reference, candidate};
}

}  // namespace layerdiff
