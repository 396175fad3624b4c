// Each layer before the region is right on its own, and the region gets their results in the wrong roles.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <ranges>

#include "analyzer/align/shares.h"
#include "analyzer/explain/explanation.h"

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
  Trial& trial = suspect.trial;
  const Run& run = *trial.alignment.run_pairs[trial.link.run_pair].run;
  std::vector<LayerResult> results;
  const auto add = [&](NodeId node, const std::optional<Array>& values) {
    const StepId layer = suspect.reference.origin(node);
    if (values && layer >= run.steps.front() && results.size() < kMaxResults &&
        numel(*values) == suspect.reference.numel(node) &&
        matrix_of(suspect.reference, suspect.reference.steps[layer])) {
      results.push_back({node, layer, reshaped(*values, suspect.reference.geometry(node).shape)});
    }
  };
  std::set<size_t> viewed;
  for (const NodeId node : trial.whole_frontier()) {
    const size_t index = trial.regions.reference.frontier.at(node);
    if (!as_viewed &&
        suspect.reference.numel(node) == suspect.reference.numel(trial.alignment.links[index].reference))
      continue;
    viewed.insert(index);
    add(node, trial.reference_value(node));
  }
  for (const size_t index : as_viewed ? LinkSet() : trial.regions.frontier_links()) {
    const Link& link = trial.alignment.links[index];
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
  const Geometry &whole = program.geometry(step.outputs[0]), &part = program.geometry(result.node);
  const std::string& module = program.module_name(step.scope().module);
  std::string name = module.empty() ? short_name(step) : module;
  if (part.numel() == whole.numel()) return name;
  const int64_t first = (part.offset - whole.offset) % whole.shape.back();
  return fmt::format("{}[{}:{}]", name, first, first + whole.shape.back() * part.numel() / whole.numel());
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
      const std::pair<Changes, std::string> options[] = {
          {{.values = {b_for_a}}, fmt::format("{} takes the place of {}", second, first)},
          {{.values = {a_for_b}}, fmt::format("{} takes the place of {}", first, second)},
          {{.values = {b_for_a, a_for_b}}, fmt::format("{} and {} are exchanged", first, second)}};
      for (const auto& [changes, message] : options) {
        const auto residual = suspect.trial.reference_reproduces(changes);
        if (!residual) continue;
        // Both sides hold this fused weight alike, so only the code can have mixed up its blocks.
        if (a->layer == b->layer && suspect.trial.alignment.matching.shares_of(a->layer).empty()) {
          return Explanation{
              "operator", message, reproduced("with them in your roles", *residual),
              "split the result in the reference's order, and pass each block to its own place", "roles"};
        }
        return Explanation{.cause = "weights",
                           .message = message,
                           .proof = reproduced("with them in your roles", *residual),
                           .fix =
                               "load each weight into its own layer, and split a fused result in the order "
                               "in which it was packed",
                           .signature = "roles",
                           .reference_step = a->layer};
      }
    }
  }
  return std::nullopt;
}

std::optional<Explanation> reordered_rows(Suspect& suspect) {
  Trial& trial = suspect.trial;
  Changes all;
  std::vector<Changes> options;
  for (const size_t index : trial.regions.frontier_links()) {
    const Link& link = trial.alignment.links[index];
    const bool is_current = link.is_reordered && link.run_pair == trial.link.run_pair;
    const auto values = is_current ? readable_values(suspect.candidate, link.candidate) : std::nullopt;
    if (!values) continue;
    const Shape& shape = suspect.reference.geometry(link.reference).shape;
    const Geometry& offered = suspect.candidate.geometry(link.candidate);
    const NodeId whole = suspect.reference.steps[suspect.reference.origin(link.reference)].outputs[0];
    const size_t feature_dims = shape.size() + 1 - suspect.reference.geometry(whole).shape.size();
    if (feature_dims > offered.shape.size()) continue;
    all.values[link.reference] =
        reshaped(in_storage_order(widened(*values), offered, offered.shape.size() - feature_dims), shape);
    options.push_back({.values = {{link.reference, all.values[link.reference]}}});
  }
  if (options.size() > 1) options.push_back(all);
  for (const Changes& changes : options) {
    const auto residual = trial.reference_reproduces(changes);
    if (!residual) continue;
    std::vector<std::string> names;
    names.reserve(changes.values.size());
    for (const auto& [node, values] : changes.values)
      names.push_back(name_of(suspect.reference, {node, suspect.reference.origin(node)}));
    return Explanation{
        .cause = "weights",
        .message = fmt::format(
            "the weight of {} holds the reference's rows in another order, and nothing undoes that",
            fmt::join(names, " and of ")),
        .proof = reproduced("with your order", *residual),
        .fix = "load it in the reference's layout",
        .signature = "rearranged",
        .reference_step = suspect.reference.origin(changes.values.begin()->first)};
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
    const auto residual = suspect.trial.reference_reproduces(changes);
    if (!residual) continue;
    return Explanation{
        .cause = "layout",
        .message = fmt::format(
            "your program views a layer's result as {} where the reference permutes it into that shape",
            to_string(squeezed(changes.values.begin()->second.shape))),
        .proof = reproduced("with a view in place of the permute", *residual),
        .fix = "use the reference's permute or transpose there: view and reshape never move elements",
        .signature = "rearranged"};
  }
  return std::nullopt;
}

}  // namespace layerdiff
