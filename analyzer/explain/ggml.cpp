// What a program of ggml's gets wrong before its model, and where in its graph and its file a mistake is.
#include <ranges>

#include "analyzer/align/passes.h"
#include "analyzer/contract/generation.h"
#include "analyzer/explain/blame.h"
#include "analyzer/graph/arguments.h"
#include "analyzer/graph/foreign/runtime.h"
#include "analyzer/graph/ggml/opening.h"
#include "analyzer/graph/ggml/settings.h"
#include "common/ggml_records.h"

namespace layerdiff {
namespace {

using ggml::Topic;

std::optional<Topic> topic_of(const mistake::Any& what) {
  using namespace mistake;
  if (std::holds_alternative<RotaryBase>(what)) return Topic::kRotaryBase;
  if (std::holds_alternative<RotaryFrequencies>(what)) return Topic::kRotaryScale;
  if (std::holds_alternative<RotaryPairs>(what)) return Topic::kRotaryPairs;
  if (std::holds_alternative<RotaryWidth>(what)) return Topic::kRotaryWidth;
  if (std::holds_alternative<AttentionScale>(what)) return Topic::kAttentionScale;
  if (std::holds_alternative<OtherWindow>(what)) return Topic::kWindow;
  if (std::holds_alternative<HeadGrouping>(what) || std::holds_alternative<HeadWidth>(what))
    return Topic::kHeads;
  return std::nullopt;
}

// A program may multiply where it is said to divide.
bool is_same_factor(double factor, const std::string& spelled) {
  const double other = std::strtod(spelled.c_str(), nullptr);
  return std::abs(other / factor - 1) <= kSameAngle || std::abs(other * factor - 1) <= kSameAngle;
}

// The step of the region that has the value which the finding calls wrong.
std::optional<std::pair<StepId, Topic>> holder_of(const Program& candidate, const Occurrence& first) {
  const auto* wrong = std::get_if<mistake::Arguments>(&first.explanation.what);
  for (const StepId id : first.candidate_steps) {
    const Step& step = candidate.steps[id];
    if (std::holds_alternative<mistake::LoneStep>(first.explanation.what) &&
        id == first.explanation.candidate_step)
      return std::pair(id, Topic::kFactor);
    for (size_t index = 0; wrong != nullptr && index < step.op->arguments.size(); ++index) {
      const double own = as_number(plain_value(candidate, step, index)).value_or(NAN);
      if (!is_same_factor(own, wrong->settings.at(0).candidate.value_or(""))) continue;
      if (step.has_role(index, Arg::kEpsilon)) return std::pair(id, Topic::kEpsilon);
      if (step.has_role(index, Arg::kScale)) return std::pair(id, Topic::kAttentionScale);
      if (step.has_role(index, Arg::kOther)) return std::pair(id, Topic::kFactor);
    }
  }
  return std::nullopt;
}

// Of several keys that scale something, those that the file gives this factor or its inverse.
void keep_keys_with_factor(const Program& candidate, const Step& step, Names& keys) {
  const Value* given = step.argument(Arg::kOther);
  const double factor = given != nullptr ? as_number(*given).value_or(0) : 0;
  std::erase_if(keys, [&](const std::string& key) {
    return !is_same_factor(factor, candidate.trace.property(std::string(ggml::kKeyProperty) + key));
  });
}

void add_tensors(const Program& candidate, StepId id, Arg role, Names& tensors) {
  const Step& step = candidate.steps[id];
  for (const Operand& operand : step.operands) {
    const Parameter* parameter = candidate.parameter(operand.node);
    if (parameter != nullptr && !ggml::is_made_up(parameter->name) &&
        (role == Arg::kNothing || step.has_role(operand.argument, role)) &&
        std::ranges::count(tensors, parameter->name) == 0)
      tensors.push_back(parameter->name);
  }
}

Names tensors_at_fault(const Pair& pair, const Occurrence& first, StepId id,
                       std::span<const StepId> rotations) {
  const Program& candidate = pair.candidate;
  const mistake::Any& what = first.explanation.what;
  Names tensors;
  const auto is_layer = [&](StepId step) { return candidate.steps[step].has_weights(); };
  if (const auto* wrong = std::get_if<mistake::Weights>(&what)) {
    const Step* layer =
        first.blame.reference_step != kNone ? &pair.reference.steps[first.blame.reference_step] : nullptr;
    const Operand* bias = layer != nullptr ? layer->operand(Arg::kBias) : nullptr;
    const bool is_bias =
        bias != nullptr && weight_name(pair.reference, first.blame.reference_step, bias->node).name ==
                               wrong->weights[0].weight.name;
    if (wrong->weights.size() == 1) add_tensors(candidate, id, is_bias ? Arg::kBias : Arg::kWeight, tensors);
    if (!tensors.empty()) return tensors;
    add_tensors(candidate, id, Arg::kNothing, tensors);
    if (is_bias && tensors.size() == 1) tensors[0] = ggml::bias_beside(tensors[0]);
  } else if (std::holds_alternative<mistake::ExchangedResults>(what)) {
    for (const StepId step : siblings_of(candidate, id)) add_tensors(candidate, step, Arg::kWeight, tensors);
  } else if (std::holds_alternative<mistake::RotaryPairs>(what)) {
    const auto earlier =
        reach(candidate, {rotations.begin(), rotations.end()}, &Step::parents, std::not_fn(is_layer));
    for (const StepId step : earlier | std::views::reverse) {
      if (candidate.steps[step].run() == candidate.steps[id].run() && candidate.steps[step].is(Op::kProduct))
        add_tensors(candidate, step, Arg::kWeight, tensors);
    }
  } else if (!std::holds_alternative<mistake::Quantized>(what) &&
             !std::holds_alternative<mistake::Arguments>(what)) {
    add_tensors(candidate, id, Arg::kNothing, tensors);
  }
  return tensors;
}

}  // namespace

// The program has a tokenizer and a chat template of its own.
std::optional<Explanation> other_prompt(Suspect& suspect) {
  const Program &reference = suspect.reference, &candidate = suspect.candidate;
  if (!ggml::is_runtimes(candidate.trace) || suspect.link.role != LinkRole::kInput ||
      suspect.run_pair.generation_step > 0)
    return std::nullopt;
  const StepId lookup = token_lookup(reference, *suspect.run_pair.run);
  if (lookup == kNone ||
      reference.identity(indices_of(reference, lookup)) != reference.identity(suspect.link.reference))
    return std::nullopt;
  mistake::OtherTokens other{token_ids(reference, suspect.link.reference),
                             token_ids(candidate, suspect.link.candidate)};
  const Shape &wanted = other.reference, &got = other.candidate;
  if (wanted.empty() || got.empty()) return std::nullopt;
  other.same_start = std::ranges::mismatch(wanted, got).in1 - wanted.begin();
  other.same_end = std::min<size_t>(
      std::mismatch(wanted.rbegin(), wanted.rend(), got.rbegin(), got.rend()).first - wanted.rbegin(),
      std::min(wanted.size(), got.size()) - other.same_start);
  return Explanation{.cause = Cause::kInputValues, .what = other, .at_input = true, .spreads = true};
}

void name_ggml_node(const Pair& pair, const Occurrence& first, Finding& finding) {
  const Program& candidate = pair.candidate;
  if (!ggml::is_runtimes(candidate.trace)) return;
  GraphNode& named = finding.node.emplace(GraphNode{.is_ggml = true});
  const auto node_of = [&](StepId id) {
    return id != kNone ? foreign::node_at(candidate.trace, candidate.steps[id].event) : nullptr;
  };
  const auto holder = holder_of(candidate, first);
  const auto topic = holder ? holder->second : topic_of(first.explanation.what);
  StepId id = holder ? holder->first : first.blame.candidate_step;
  std::vector<StepId> with_setting;
  for (const StepId step : holder ? std::vector{id} : first.candidate_steps) {
    const Operator* node = node_of(step);
    const auto found =
        topic && node != nullptr
            ? ggml::whereabouts_of(*topic, candidate.trace.schemas[node->schema], candidate.trace)
            : std::nullopt;
    if (!found) continue;
    with_setting.push_back(step);
    id = with_setting[0];
    if (!found->attribute.empty()) named.attributes = {found->attribute};
    named.keys = found->keys;
  }
  const Operator* node = node_of(id);
  if (node == nullptr || first.explanation.at_input) return;
  named.name = candidate.trace.sites[node->scope.site].function;
  named.op = candidate.trace.schemas[node->schema].name;
  if (auto* wrong = std::get_if<mistake::Arguments>(&finding.explanation.what);
      wrong != nullptr && topic == Topic::kEpsilon && !named.attributes.empty())
    wrong->settings[0] = {named.attributes[0], "", wrong->settings[0].reference,
                          wrong->settings[0].candidate};
  if (topic == Topic::kFactor) keep_keys_with_factor(candidate, candidate.steps[id], named.keys);
  named.tensors = tensors_at_fault(pair, first, id, with_setting);
}

}  // namespace layerdiff
