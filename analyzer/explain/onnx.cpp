// What only an ONNX model can get wrong, and where in its graph a mistake is.
#include <ranges>

#include "analyzer/explain/blame.h"
#include "analyzer/graph/load.h"
#include "analyzer/graph/onnx/opening.h"
#include "analyzer/graph/onnx/resize.h"
#include "analyzer/graph/onnx/table.h"

namespace layerdiff {
namespace {

std::optional<onnx::ResizeConvention> convention_of(const Program& program, StepId id) {
  const Step& step = program.steps[id];
  const Operator* node = onnx::node_at(program.trace, step.event);
  return node != nullptr ? onnx::resize_convention(program.trace.schemas[node->schema], *node)
                         : onnx::resize_convention(*step.schema, *step.op);
}

std::vector<mistake::Setting> settings_between(const onnx::ResizeConvention& wanted, const onnx::ResizeConvention& got) {
  std::vector<mistake::Setting> settings;
  const auto right = wanted.attributes(), wrong = got.attributes();
  for (size_t index = 0; index < right.size(); ++index) {
    const auto& [name, value] = right[index];
    if (!value.empty() && !wrong[index].second.empty() && value != wrong[index].second)
      settings.push_back({name, "", value, wrong[index].second});
  }
  return settings;
}

// The latest in the run before this step.
std::string number_taken_before(const Program& reference, StepId id) {
  const Step& step = reference.steps[id];
  for (const Event& event : std::span(reference.trace.events).first(step.event) | std::views::reverse) {
    const auto* op = std::get_if<Operator>(&event);
    if (op != nullptr && op->scope.run != step.run()) break;
    if (op != nullptr && reference.kind(op->schema).is(Op::kGivesNumber) && op->scope.module != 0 &&
        reference.common_ancestor(op->scope.module, step.module()) == op->scope.module)
      return source_location(reference.trace, op->scope.site);
  }
  return {};
}

}  // namespace

std::optional<Explanation> other_resize(Suspect& suspect) {
  const auto resizes = [&](Side side) {
    std::vector<StepId> steps;
    std::ranges::copy_if(suspect.steps(side), std::back_inserter(steps),
                         [&](StepId id) { return convention_of(suspect.program(side), id).has_value(); });
    return steps;
  };
  if (!onnx::is_runtimes(suspect.candidate.trace)) return std::nullopt;
  const std::vector<StepId> wanted = resizes(Side::kReference), got = resizes(Side::kCandidate);
  if (wanted.size() != 1 || got.empty()) return std::nullopt;
  const Step &step = suspect.reference.steps[wanted[0]], &first = suspect.candidate.steps[got[0]];
  const auto right = convention_of(suspect.reference, wanted[0]), wrong = convention_of(suspect.candidate, got[0]);
  if (!right || !wrong || step.operands.empty() || first.operands.empty() || first.module() != suspect.candidate.steps[got.back()].module())
    return std::nullopt;
  const mistake::OtherResize other{settings_between(*right, *wrong)};
  if (other.settings.empty()) return std::nullopt;
  // With those attributes the node is the reference's operator, so on the same input it has that one's result.
  const auto input = suspect.reference_value(step.operands[0].node), its_input = suspect.candidate_value(first.operands[0].node);
  const auto result = suspect.reference_value(step.result());
  const NodeId own = suspect.candidate.result(got.back());
  std::optional<Proof> proof;
  if (input && its_input && result && input->shape == its_input->shape && deviation(*input, *its_input) <= kSameResult &&
      result->shape == suspect.candidate.shape(own) && first.is(Op::kReplayable)) {
    proof = own == suspect.link.candidate && step.result() == suspect.link.reference
                ? std::optional(Proof{Proof::kRepaired})
                : suspect.candidate_repaired({.added = {{own, combined(*result, suspect.candidate_value(own).value_or(*result), std::minus<>())}}});
  }
  return Explanation{Cause::kArgument, other, proof, wanted[0], got.back()};
}

void name_node(const Pair& pair, const Occurrence& first, Finding& finding) {
  const ProcessTrace& trace = pair.candidate.trace;
  if (!onnx::is_runtimes(trace)) return;
  GraphNode& named = finding.node.emplace();
  const StepId id = first.blame.candidate_step;
  const Operator* node = id != kNone ? onnx::node_at(trace, pair.candidate.steps[id].event) : nullptr;
  if (first.blame.reference_step != kNone) finding.decided_at = number_taken_before(pair.reference, first.blame.reference_step);
  if (node == nullptr) return;
  named = {trace.sites[node->scope.site].function, trace.schemas[node->schema].name};
  const auto add = [&](std::string attribute) {
    if (!attribute.empty()) named.attributes.push_back(std::move(attribute));
  };
  const mistake::Any& what = first.explanation.what;
  if (const auto* arguments = std::get_if<mistake::Arguments>(&what)) {
    for (const mistake::Setting& setting : arguments->settings) add(onnx::attribute_for(named.op, setting.name));
  } else if (const auto* resize = std::get_if<mistake::OtherResize>(&what)) {
    for (const mistake::Setting& setting : resize->settings) add(setting.name);
  } else if (const auto* mode = std::get_if<mistake::TrainingMode>(&what); mode != nullptr && mode->in_candidate) {
    add("training_mode");
  }
}

}  // namespace layerdiff
