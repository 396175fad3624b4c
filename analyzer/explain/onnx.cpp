// What only an ONNX model can get wrong, and where in its graph a mistake is.
#include <ranges>

#include "analyzer/explain/blame.h"
#include "analyzer/graph/arguments.h"
#include "analyzer/graph/foreign/runtime.h"
#include "analyzer/graph/load.h"
#include "analyzer/graph/onnx/conventions.h"
#include "analyzer/graph/onnx/opening.h"
#include "analyzer/graph/onnx/table.h"

namespace layerdiff {
namespace {

std::optional<onnx::Convention> convention_at(const Program& program, StepId id) {
  const Step& step = program.steps[id];
  const Operator* node = foreign::node_at(program.trace, step.event);
  return node != nullptr ? onnx::convention_of(program.trace.schemas[node->schema], *node)
                         : onnx::convention_of(*step.schema, *step.op);
}

// With the reference's attributes the node is the reference's operator, so on the same input it has that
// one's result.
std::optional<Proof> repaired_by(Suspect& suspect, const Step& step, std::span<const StepId> own) {
  const auto has_weights = [&](StepId id) { return suspect.candidate.steps[id].has_weights(); };
  while (!own.empty() && has_weights(own[0])) own = own.subspan(1);  // the layer that it is fused into
  if (own.empty() || step.has_weights() || step.operands.empty() ||
      suspect.candidate.steps[own[0]].operands.empty())
    return std::nullopt;
  const NodeId node = suspect.candidate.result(own.back());
  const auto input = suspect.reference_value(step.operands[0].node),
             result = suspect.reference_value(step.result());
  const auto its_input = suspect.candidate_value(suspect.candidate.steps[own[0]].operands[0].node),
             its_result = suspect.candidate_value(node);
  if (!input || !result || !its_input || !its_result || !comparable(*input, *its_input) ||
      !comparable(*result, *its_result) || deviation(*input, *its_input) > kSameStage)
    return std::nullopt;
  return suspect.candidate_repaired({.added = {{node, combined(*result, *its_result, std::minus<>())}}});
}

// As ONNX lists them, from PyTorch's pairs.
std::string pads_text(const Value& pairs) {
  Value pads{ValueKind::kList};
  for (size_t end = 0; end < 2; ++end) {
    for (size_t axis = pairs.items.size() / 2; axis-- > 0;) pads.items.push_back(pairs.items[2 * axis + end]);
  }
  return to_string(pads);
}

// Where a region has other steps, the first of those.
StepId culprit_of(const Program& candidate, const Occurrence& first) {
  const auto* other = std::get_if<mistake::OtherSteps>(&first.explanation.what);
  const auto named = std::ranges::find_if(first.candidate_steps, [&](StepId id) {
    return other != nullptr && !other->candidate.empty() &&
           short_name(candidate.steps[id]) == other->candidate[0];
  });
  return named != first.candidate_steps.end() &&
                 std::ranges::count(other->candidate, other->candidate[0]) == 1
             ? *named
             : first.blame.candidate_step;
}

// The latest before this step, in its module or the one that called it.
std::string number_taken_before(const Program& reference, StepId id) {
  const Step& step = reference.steps[id];
  for (const Event& event : std::span(reference.trace.events).first(step.event) | std::views::reverse) {
    const auto* op = std::get_if<Operator>(&event);
    if (op != nullptr && op->scope.run != step.run()) break;
    if (op != nullptr && reference.kind(op->schema).is(Op::kGivesNumber) && op->scope.module != 0 &&
        (op->scope.module == step.module() ||
         op->scope.module == reference.trace.modules[step.module()].parent))
      return source_location(reference.trace, op->scope.site);
  }
  return {};
}

}  // namespace

std::optional<Explanation> other_convention(Suspect& suspect) {
  const Program& candidate = suspect.candidate;
  for (const StepId id :
       onnx::is_runtimes(candidate.trace) ? suspect.reference_steps : std::vector<StepId>()) {
    const auto right = convention_at(suspect.reference, id);
    if (!right) continue;
    const auto steps_like = [&](Side side) {
      std::vector<StepId> steps;
      std::ranges::copy_if(suspect.steps(side), std::back_inserter(steps), [&](StepId other) {
        return convention_at(suspect.program(side), other).value_or(onnx::Convention()).op == right->op;
      });
      return steps;
    };
    const std::vector<StepId> own = steps_like(Side::kCandidate);
    if (own.empty() || steps_like(Side::kReference).size() > 1 ||
        candidate.steps[own[0]].module() != candidate.steps[own.back()].module())
      continue;
    mistake::OtherConvention other;
    const auto wrong = convention_at(candidate, own[0]).value_or(*right).attributes;
    for (size_t index = 0; index < wrong.size(); ++index) {
      const auto& [name, value] = right->attributes[index];
      if (!value.empty() && !wrong[index].second.empty() && value != wrong[index].second)
        other.settings.push_back({name, "", value, wrong[index].second});
    }
    if (!other.settings.empty())
      return Explanation{Cause::kArgument, other, repaired_by(suspect, suspect.reference.steps[id], own), id,
                         own.back()};
  }
  return std::nullopt;
}

// A node that pads one side more than the other is opened as a pad and a layer.
std::optional<Explanation> other_padding(Suspect& suspect) {
  for (const auto& [wanted, got] :
       onnx::is_runtimes(suspect.candidate.trace) ? suspect.pairs : decltype(suspect.pairs)()) {
    const Step &step = suspect.reference.steps[wanted], &layer = suspect.candidate.steps[got];
    const StepId id = layer.operands.empty() ? kNone : suspect.candidate.origin(layer.operands[0].node);
    const Step* pad = id != kNone ? &suspect.candidate.steps[id] : nullptr;
    if (pad == nullptr || !pad->is(Op::kPads) || pad->module() != layer.module() ||
        pad->op->arguments.size() < 2)
      continue;
    const Value& own = pad->op->arguments[1];
    const auto pairs = onnx::padding_in_pairs(*step.schema, *step.op, own.items.size() / 2);
    const auto proof = pairs ? suspect.candidate_repaired({.arguments = {{{id, 1}, *pairs}}}) : std::nullopt;
    if (pairs && proof)
      return Explanation{Cause::kArgument,
                         mistake::OtherConvention{{{"pads", "", pads_text(*pairs), pads_text(own)}}}, proof,
                         wanted, got};
  }
  return std::nullopt;
}

void name_onnx_node(const Pair& pair, const Occurrence& first, Finding& finding) {
  const ProcessTrace& trace = pair.candidate.trace;
  if (!onnx::is_runtimes(trace)) return;
  GraphNode& named = finding.node.emplace();
  const StepId id = culprit_of(pair.candidate, first);
  const Operator* node = id != kNone ? foreign::node_at(trace, pair.candidate.steps[id].event) : nullptr;
  if (first.blame.reference_step != kNone)
    finding.decided_at = number_taken_before(pair.reference, first.blame.reference_step);
  if (node == nullptr) return;
  named = {trace.sites[node->scope.site].function, trace.schemas[node->schema].name};
  const auto add = [&](std::string attribute) {
    if (!attribute.empty()) named.attributes.push_back(std::move(attribute));
  };
  const mistake::Any& what = first.explanation.what;
  if (const auto* arguments = std::get_if<mistake::Arguments>(&what)) {
    for (const mistake::Setting& setting : arguments->settings)
      add(onnx::attribute_for(named.op, setting.name));
  } else if (const auto* other = std::get_if<mistake::OtherConvention>(&what)) {
    for (const mistake::Setting& setting : other->settings) add(setting.name);
  } else if (const auto* mode = std::get_if<mistake::TrainingMode>(&what);
             mode != nullptr && mode->in_candidate) {
    add("training_mode");
  }
}

}  // namespace layerdiff
