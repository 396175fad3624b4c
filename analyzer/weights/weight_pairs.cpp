#include "analyzer/weights/weight_pairs.h"

#include <numeric>
#include <ranges>

#include "analyzer/tensor/relation.h"

namespace layerdiff {
namespace {

std::optional<Geometry> find_rows(const std::vector<double>& part, const std::vector<double>& whole) {
  const auto view = find_view(part, whole, feature_range(0, std::ssize(whole)), 0);
  return view && stored_elements(*view) == view->numel() ? view : std::nullopt;
}

Geometry in_order_like(const Geometry& view) { return Geometry::contiguous(view.dtype, view.shape); }

}  // namespace

Geometry feature_range(int64_t first, int64_t count) { return {DType::kFloat64, {count}, {1}, first}; }

WeightPairs::WeightPairs(Pair& pair) : WeightIndex(pair) {
  std::vector<Rows> wanted, offered;
  const auto note_precision = [&](DType dtype) {
    if (epsilon(dtype) > epsilon(precision_)) precision_ = dtype;
  };
  std::set<NodeId> seen;
  for (const Step& step : pair.reference.steps) {
    const auto matrix = step.has_weights() ? matrix_of(pair.reference, step) : std::nullopt;
    if (!matrix || !seen.insert(matrix->node).second) continue;
    note_precision(pair.reference.dtype(matrix->node));
    if (with_contents(matrix->node).empty()) wanted.push_back({*matrix});
  }
  for (const Entry& entry : entries()) {
    Step reader = pair.candidate.steps[entry.readers.back()];
    for (Operand& operand : reader.operands) operand.is_weight |= is_known(entry_of(operand.node));
    const auto matrix = matrix_of(pair.candidate, reader);
    if (!matrix || entry_of(matrix->node) != &entry) continue;
    note_precision(pair.candidate.dtype(matrix->node));
    if (!is_known(&entry)) offered.push_back({*matrix});
  }
  if (wanted.empty() || offered.empty()) return;
  for (Rows& rows : wanted) rows.fingerprints = row_fingerprints(pair.reference, rows.matrix, precision_);
  for (Rows& rows : offered) rows.fingerprints = row_fingerprints(pair.candidate, rows.matrix, precision_);
  find_inside(wanted, offered, false);
  find_inside(offered, wanted, true);
}

void WeightPairs::find_inside(const std::vector<Rows>& parts, const std::vector<Rows>& wholes,
                              bool reference_is_whole) {
  std::unordered_map<double, std::vector<const Rows*>> holders;
  for (const Rows& part : parts) {
    if (!part.fingerprints.empty()) holders[part.fingerprints[0]];
  }
  for (const Rows& whole : wholes) {
    for (const double row : whole.fingerprints) {
      const auto found = holders.find(row);
      if (found != holders.end() && (found->second.empty() || found->second.back() != &whole))
        found->second.push_back(&whole);
    }
  }
  for (const Rows& part : parts) {
    if (part.fingerprints.empty()) continue;
    for (const Rows* whole : holders[part.fingerprints[0]] | std::views::take(kWholesTried)) {
      const auto view =
          whole->matrix.features > part.matrix.features && whole->matrix.inputs == part.matrix.inputs
              ? find_rows(part.fingerprints, whole->fingerprints)
              : std::nullopt;
      if (!view) continue;
      const Rows &reference = reference_is_whole ? *whole : part,
                 &candidate = reference_is_whole ? part : *whole;
      Block block{entry_of(candidate.matrix.node), in_order_like(*view), *view};
      if (reference_is_whole) std::swap(block.reference_features, block.candidate_features);
      known_.insert(block.entry);
      blocks_[reference.matrix.node].push_back(std::move(block));
    }
  }
}

std::span<const WeightPairs::Block> WeightPairs::blocks_of(NodeId reference_weight) const {
  const auto found = blocks_.find(reference_weight);
  return found == blocks_.end() ? std::span<const Block>() : found->second;
}

const WeightPairs::Block* WeightPairs::reordering(const Matrix& reference, const Matrix& candidate) {
  const auto [known, is_new] = reorderings_.try_emplace({reference.node, candidate.node});
  std::optional<Block>& block = known->second;
  if (!is_new || reference.inputs != candidate.inputs) return block ? &*block : nullptr;
  std::optional<Geometry> view;
  if (!pair_.same_weight(reference.node, candidate.node)) {
    // Weights that are stale or scaled may have been reordered too.
    const std::vector<double> like = like_features(pair_, reference, candidate);
    std::vector<double> all(like.size());
    std::iota(all.begin(), all.end(), 0);
    if (!like.empty()) view = find_rows(like, all);
  } else if (!pair_.equal_weights(reference.node, candidate.node,
                                  reference.feature_dim != candidate.feature_dim)) {
    view = find_rows(row_fingerprints(pair_.reference, reference, precision_),
                     row_fingerprints(pair_.candidate, candidate, precision_));
  }
  if (view && !view->is_contiguous()) block = {entry_of(candidate.node), in_order_like(*view), *view};
  return block ? &*block : nullptr;
}

}  // namespace layerdiff
