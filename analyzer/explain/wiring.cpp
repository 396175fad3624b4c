// Each layer before the region is right on its own, and the region gets their results in the wrong roles.
#include <algorithm>
#include <numeric>
#include <ranges>

#include <fmt/format.h>

#include "analyzer/align/passes.h"
#include "analyzer/explain/hypotheses.h"

namespace layerdiff {
namespace {

struct LayerResult {
  NodeId node = kNone;
  StepId layer = kNone;
  Array values;
};

// Its dimensions from `first` on in the order of the storage.
Array in_storage_order(const Array& values, const Geometry& geometry, size_t first) {
  std::vector<size_t> order(geometry.shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order | std::views::drop(first), std::greater<>(),
                           [&](size_t dim) { return geometry.strides[dim]; });
  return permuted(reshaped(values, geometry.shape), order);
}

// What the regions read of this call's linear layers, as tensors of the reference: in the views that its
// region takes, or else whole where it reads them whole.
std::vector<LayerResult> layer_results(Suspect& suspect, bool as_viewed) {
  const Run& run = *suspect.run_pair.run;
  std::vector<LayerResult> results;
  const auto add = [&](NodeId node, const std::optional<Array>& values) {
    const StepId layer = suspect.reference.origin(node);
    if (values && layer >= run.steps.front() && results.size() < kMaxResults &&
        numel(*values) == suspect.reference.numel(node) &&
        matrix_of(suspect.reference, suspect.reference.steps[layer])) {
      results.push_back({node, layer, reshaped(*values, suspect.reference.shape(node))});
    }
  };
  std::set<size_t> viewed;
  for (const NodeId node : suspect.whole_frontier()) {
    const size_t index = suspect.regions.reference.frontier.at(node);
    if (!as_viewed &&
        suspect.reference.numel(node) == suspect.reference.numel(suspect.links[index].reference))
      continue;
    viewed.insert(index);
    add(node, suspect.reference_value(node));
  }
  for (const size_t index : as_viewed ? LinkSet() : suspect.regions.frontier_links()) {
    const Link& link = suspect.links[index];
    const auto values =
        viewed.contains(index) ? std::nullopt : readable_values(suspect.candidate, link.candidate);
    if (values) add(link.reference, widened(*values));
  }
  std::ranges::sort(results, {}, [&](const LayerResult& result) {
    return std::pair(result.layer, suspect.reference.geometry(result.node).offset);
  });
  return results;
}

std::string name_of(const Program& program, const LayerResult& result) {
  const Step& step = program.steps[result.layer];
  const Geometry &whole = program.geometry(step.result()), &part = program.geometry(result.node);
  const std::string& module = program.module_name(step.module());
  std::string name = module.empty() ? short_name(step) : module;
  if (part.numel() == whole.numel()) return name;
  const int64_t first = (part.offset - whole.offset) % whole.shape.back();
  return fmt::format("{}[{}:{}]", name, first, first + whole.shape.back() * part.numel() / whole.numel());
}

// A rotary embedding that pairs neighbours undoes one order of a head's rows. These have another, and are
// given as it leaves them.
Changes not_in_pairs(Suspect& suspect, const Changes& as_stored, const Changes& as_linked) {
  const auto attention = std::ranges::find_if(suspect.reference_steps, [&](StepId id) {
    return suspect.reference.steps[id].is(Op::kAttention) && !suspect.reference.steps[id].operands.empty();
  });
  Changes changes;
  if (attention == suspect.reference_steps.end()) return changes;
  const int64_t half =
      suspect.reference.shape(suspect.reference.steps[*attention].operands[0].node).back() / 2;
  for (const auto& [node, values] : as_stored.values) {
    if (half == 0 || numel(values) % (2 * half) != 0) continue;
    const Array pairs = reshaped(values, {numel(values) / half / 2, half, 2});
    const Array halves = reshaped(permuted(pairs, std::array<size_t, 3>{0, 2, 1}), values.shape);
    if (deviation(as_linked.values.at(node), halves) > 0) changes.values[node] = halves;
  }
  return changes;
}

}  // namespace

std::optional<Explanation> exchanged_layers(Suspect& suspect) {
  const std::vector<LayerResult> results = layer_results(suspect, false);
  for (auto a = results.begin(); a != results.end(); ++a) {
    for (auto b = std::next(a); b != results.end(); ++b) {
      if (numel(a->values) != numel(b->values) || !are_siblings(suspect.reference, a->layer, b->layer))
        continue;
      const std::string first = name_of(suspect.reference, *a), second = name_of(suspect.reference, *b);
      const std::pair<NodeId, Array> b_for_a(a->node, reshaped(b->values, a->values.shape)),
          a_for_b(b->node, reshaped(a->values, b->values.shape));
      // Where both sides hold a fused weight alike, only the code can have mixed up its blocks.
      const bool in_code = a->layer == b->layer && suspect.matching.shares_of(a->layer).empty();
      const std::pair<Changes, mistake::ExchangedResults> options[] = {
          {{.values = {b_for_a}}, {second, first, false, in_code}},
          {{.values = {a_for_b}}, {first, second, false, in_code}},
          {{.values = {b_for_a, a_for_b}}, {first, second, true, in_code}}};
      for (const auto& [changes, exchange] : options) {
        if (const auto proof = suspect.reference_reproduces(changes))
          return Explanation{in_code ? Cause::kOperator : Cause::kWeights, exchange, proof,
                             in_code ? kNone : a->layer};
      }
    }
  }
  return std::nullopt;
}

std::optional<Explanation> reordered_rows(Suspect& suspect) {
  Changes all, as_linked;
  std::vector<Changes> options;
  for (const size_t index : suspect.regions.frontier_links()) {
    const Link& link = suspect.links[index];
    const bool is_current = link.is_reordered && link.run_pair == suspect.link.run_pair;
    const auto values = is_current ? readable_values(suspect.candidate, link.candidate) : std::nullopt;
    if (!values) continue;
    const Shape& shape = suspect.reference.shape(link.reference);
    const Geometry& offered = suspect.candidate.geometry(link.candidate);
    const NodeId whole = suspect.reference.result(suspect.reference.origin(link.reference));
    const size_t feature_dims = shape.size() + 1 - suspect.reference.shape(whole).size();
    if (feature_dims > offered.shape.size()) continue;
    all.values[link.reference] =
        reshaped(in_storage_order(widened(*values), offered, offered.shape.size() - feature_dims), shape);
    as_linked.values[link.reference] = *values;
    options.push_back({.values = {{link.reference, all.values[link.reference]}}});
  }
  if (options.size() > 1) options.push_back(all);
  if (Changes paired = not_in_pairs(suspect, all, as_linked); !paired.values.empty())
    options.push_back(std::move(paired));
  for (const Changes& changes : options) {
    const auto proof = suspect.reference_reproduces(changes);
    if (!proof) continue;
    mistake::Weights rows;
    for (const auto& [node, values] : changes.values)
      rows.weights.push_back(
          {{name_of(suspect.reference, {node, suspect.reference.origin(node)})}, WeightRelation::kRowOrder});
    return Explanation{Cause::kWeights, rows, proof, suspect.reference.origin(changes.values.begin()->first)};
  }
  return std::nullopt;
}

std::optional<Explanation> view_for_permute(Suspect& suspect) {
  Changes all;
  std::vector<Changes> options;
  for (const LayerResult& result : layer_results(suspect, true)) {
    const Geometry& geometry = suspect.reference.geometry(result.node);
    const Array unmoved = reshaped(in_storage_order(result.values, geometry, 0), geometry.shape);
    if (deviation(unmoved, result.values) == 0) continue;
    all.values[result.node] = unmoved;
    options.push_back({.values = {{result.node, unmoved}}});
  }
  if (options.size() > 1) options.insert(options.begin(), all);
  for (const Changes& changes : options) {
    const auto proof = suspect.reference_reproduces(changes);
    if (!proof) continue;
    const mistake::Rearranged view{.shape = changes.values.begin()->second.shape, .is_view = true};
    return Explanation{Cause::kLayout, view, proof};
  }
  return std::nullopt;
}

}  // namespace layerdiff
