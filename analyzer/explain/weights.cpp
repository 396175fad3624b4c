#include <algorithm>
#include <ranges>

#include "analyzer/explain/hypotheses.h"
#include "analyzer/judge/recipe.h"

namespace layerdiff {
namespace {

// A weight of the reference that the candidate lacks, and what it may have in its place.
struct WeightDifference {
  StepId step = kNone;
  const Operand* weight = nullptr;
  Array values;
  std::vector<Array> substitutes;  // none if the candidate's step has no such weight
};

// Every way in which one of the candidate's tensors could hold a weight of this shape.
void add_readings(const Array& tensor, const Shape& shape, std::vector<Array>& readings) {
  const int64_t size = numel(shape);
  if (size == 0 || numel(tensor) % size != 0 || numel(tensor) / size > kMaxBlocks) return;
  for (const Array& rows :
       tensor.shape.size() == 2 ? std::vector{tensor, transposed(tensor)} : std::vector{tensor}) {
    const Geometry whole = Geometry::contiguous(rows.dtype, rows.shape);
    for (Geometry block = Geometry::contiguous(rows.dtype, shape); block.offset < numel(rows);
         block.offset += size) {
      if (shape.size() != 2 || rows.shape.back() == shape.back())
        readings.push_back(project(rows, whole, block));
    }
  }
}

// The reference's weight with the candidate's blocks in their places.
std::optional<Array> with_shares(Suspect& suspect, StepId id, const Operand& weight, const Array& values) {
  const bool is_bias = &weight == suspect.reference.steps[id].operand(Arg::kBias);
  std::vector<std::pair<Array, Geometry>> blocks{{values, suspect.reference.geometry(weight.node)}};
  for (const Share& share : suspect.matching.shares_of(id)) {
    const auto both = (is_bias ? shared_biases : shared_weights)(suspect.pair, id, share);
    if (!both) return std::nullopt;
    blocks.emplace_back(read_widened_weight(suspect.candidate.store(), both->second,
                                            weight_precision(suspect.pair, suspect.regions)),
                        both->first.geometry);
  }
  return assemble(blocks, blocks[0].second);
}

// Fused code shows no operands, but a compiled model wraps each of its constants as it loads.
std::vector<Array> closest_constants(Suspect& suspect, NodeId weight, const Array& values) {
  std::multimap<double, Array> found;
  for (const Access& access : suspect.candidate.accesses) {
    const bool fits =
        access.record->kind == AccessKind::kWrap && suspect.candidate.numel(access.node) == numel(values);
    const auto constant = fits ? readable_values(suspect.candidate, access.node) : std::nullopt;
    if (!constant || !is_inexact(constant->dtype)) continue;
    if (suspect.pair.same_weight(weight, access.node)) return {values};
    found.emplace(deviation(values, *constant), reshaped(widened(*constant), values.shape));
  }
  std::vector<Array> closest;
  for (const auto& [off, constant] : found | std::views::take(kClosestConstants)) closest.push_back(constant);
  return closest;
}

// With those that the program has only filled, as it does before it loads a weight.
std::set<NodeId> stored_tensors(const Suspect& suspect) {
  const Region& region = suspect.regions.candidate;
  std::set<NodeId> nodes = region.weights;
  nodes.insert(region.leaves.begin(), region.leaves.end());
  for (const StepId id : region.steps) {
    if (suspect.candidate.steps[id].operands.empty()) nodes.insert(suspect.candidate.result(id));
  }
  return nodes;
}

std::vector<WeightDifference> find_differences(Suspect& suspect) {
  const auto& pairs = suspect.pairs;
  std::vector<WeightDifference> differences;
  for (const StepId id : suspect.reference_steps) {
    const auto paired = std::ranges::find(pairs, id, &std::pair<StepId, StepId>::first);
    for (const Operand& weight : suspect.reference.steps[id].operands) {
      const bool is_weight =
          weight.is_weight || is_computed_weight(suspect.reference, suspect.reference.steps[id], weight);
      const auto values = is_weight ? suspect.reference_value(weight.node) : std::nullopt;
      if (!values) continue;
      WeightDifference difference{id, &weight, *values, {}};
      const auto [counterpart, is_transposed] =
          paired == pairs.end()
              ? std::pair<const Operand*, bool>()
              : counterpart_weight(suspect.pair, suspect.matching, id, weight, paired->second);
      if (!suspect.matching.shares_of(id).empty()) {
        if (const auto offered = with_shares(suspect, id, weight, *values))
          difference.substitutes = {*offered};
      } else if (suspect.candidate_steps.empty() && suspect.regions.candidate.frontier.empty()) {
        difference.substitutes = closest_constants(suspect, weight.node, *values);
      } else if (counterpart != nullptr && suspect.candidate.numel(counterpart->node) == numel(*values)) {
        if (const auto offered = suspect.candidate_value(counterpart->node)) {
          difference.substitutes = {reshaped(is_transposed ? transposed(*offered) : *offered, values->shape)};
        }
      } else {
        for (const NodeId node : stored_tensors(suspect)) {
          const auto offered = suspect.candidate_value(node);
          if (offered && offered->dtype == values->dtype)
            add_readings(*offered, values->shape, difference.substitutes);
        }
      }
      const auto is_equal = [&](const Array& offered) { return deviation(*values, offered) == 0; };
      if (std::ranges::none_of(difference.substitutes, is_equal))
        differences.push_back(std::move(difference));
    }
  }
  return differences;
}

using Choice = std::vector<std::pair<const WeightDifference*, const Array*>>;

// What a layer takes for a bias or a gain that is left out. Empty for a weight that cannot be.
std::optional<double> when_absent(const Suspect& suspect, const WeightDifference& difference) {
  const Step& step = suspect.reference.steps[difference.step];
  if (difference.weight == step.operand(Arg::kBias)) return 0;
  return step.is(Op::kNorm) && difference.weight == step.operand(Arg::kWeight) ? std::optional(1.0)
                                                                               : std::nullopt;
}

Changes with_weights(const Suspect& suspect, const Choice& choice) {
  Changes changes;
  for (const auto& [difference, substitute] : choice) {
    const double absent = when_absent(suspect, *difference).value_or(0);
    changes.values[difference->weight->node] =
        substitute != nullptr ? *substitute : mapped(difference->values, [&](double) { return absent; });
  }
  return changes;
}

Explanation describe_weights(Suspect& suspect, const Choice& choice, Proof proof) {
  const Program& reference = suspect.reference;
  mistake::Weights wrong;
  for (const auto& [difference, substitute] : choice) {
    const NodeId weight = difference->weight->node;
    wrong.weights.push_back(
        substitute != nullptr
            ? relate_weights(suspect, difference->step, weight, difference->values, *substitute)
            : WeightRelation{weight_name(reference, difference->step, weight)});
  }
  // Another order is no mistake where the next layer takes it, so that layer's own mistake comes first.
  const auto own = std::ranges::find_if(wrong.weights, [](const WeightRelation& relation) {
    return relation.kind != WeightRelation::kReordered;
  });
  const WeightDifference& blamed =
      *choice[own == wrong.weights.end() ? 0 : own - wrong.weights.begin()].first;
  if (own != wrong.weights.end()) std::rotate(wrong.weights.begin(), own, own + 1);
  const StepId first = blamed.step;
  const ModuleId reader = reference.steps[first].module();
  const Parameter* parameter = reference.parameter(blamed.weight->node);
  // A fused step may read its submodules' weights. A tied weight belongs to a module elsewhere.
  const bool is_inside =
      parameter != nullptr && reference.common_ancestor(parameter->module, reader) == reader;
  return {Cause::kWeights, wrong, proof, first, kNone, is_inside ? parameter->module : 0};
}

std::optional<Explanation> proved_weights(Suspect& suspect,
                                          const std::vector<WeightDifference>& differences) {
  const auto may_be_absent = [&](const WeightDifference& difference) {
    return when_absent(suspect, difference).has_value();
  };
  Choice all;
  std::vector<Choice> choices;
  for (const WeightDifference& difference : differences) {
    for (const Array& substitute : difference.substitutes) choices.push_back({{&difference, &substitute}});
    if (may_be_absent(difference)) choices.push_back({{&difference, nullptr}});
    const auto closest = std::ranges::min_element(difference.substitutes, {}, [&](const Array& offered) {
      return deviation(difference.values, offered);
    });
    if (closest != difference.substitutes.end()) all.emplace_back(&difference, &*closest);
    if (difference.substitutes.empty() && may_be_absent(difference)) all.emplace_back(&difference, nullptr);
  }
  if (all.size() > 1) choices.push_back(all);
  for (const Choice& choice : choices) {
    if (const auto proof = suspect.reference_reproduces(with_weights(suspect, choice)))
      return describe_weights(suspect, choice, *proof);
  }
  return std::nullopt;
}

}  // namespace

std::optional<Explanation> wrong_weights(Suspect& suspect) {
  return proved_weights(suspect, find_differences(suspect));
}

// The reference computes it from a weight, and the candidate has stored it.
std::optional<Explanation> wrong_gain(Suspect& suspect) {
  const Program& reference = suspect.reference;
  std::vector<StepId> steps = suspect.reference_steps;
  if (suspect.link.reference_reader != kNone) steps.push_back(suspect.link.reference_reader);
  for (const StepId id : steps) {
    const Operand* gain = computed_gain(reference, reference.steps[id]);
    const StepId other = suspect.matching.candidate_of(id);
    const NodeId stored = gain != nullptr && other != kNone
                              ? main_weight(suspect.candidate, suspect.candidate.steps[other])
                              : kNone;
    if (stored == kNone) continue;
    const auto wanted = readable_values(reference, gain->node),
               got = readable_values(suspect.candidate, stored);
    if (!wanted || !got || !comparable(*wanted, *got) || deviation(*wanted, *got) <= kExactRelation) continue;
    const auto proof =
        suspect.reference_reproduces({.values = {{gain->node, reshaped(widened(*got), wanted->shape)}}});
    if (!proof) continue;
    const StepId maker = reference.origin(gain->node);
    const WeightRelation relation =
        relate_weights(suspect, maker, main_weight(reference, reference.steps[maker]), *wanted, *got);
    return Explanation{Cause::kWeights, mistake::Weights{.weights = {relation}, .is_computed = true}, proof,
                       id, other};
  }
  return std::nullopt;
}

std::optional<Explanation> wrong_weights_among(Suspect& suspect,
                                               const std::map<NodeId, std::optional<Array>>& offered) {
  std::vector<WeightDifference> differences;
  for (const StepId id : suspect.reference_steps) {
    for (const Operand& weight : suspect.reference.steps[id].operands) {
      const auto found = offered.find(weight.node);
      const auto values = found != offered.end() ? suspect.reference_value(weight.node) : std::nullopt;
      if (!values) continue;
      const std::optional<Array>& substitute = found->second;
      if (!substitute || deviation(*values, *substitute) > kExactRelation)
        differences.push_back(
            {id, &weight, *values, substitute ? std::vector{*substitute} : std::vector<Array>()});
    }
  }
  return proved_weights(suspect, differences);
}

}  // namespace layerdiff
