// A step or an operand that one side alone has.
#include <algorithm>
#include <ranges>

#include "analyzer/explain/hypotheses.h"
#include "analyzer/graph/arguments.h"

namespace layerdiff {
namespace {

// The operands that a step could hand on in place of its result.
std::vector<NodeId> bypasses(const Program& program, const Step& step) {
  std::vector<NodeId> nodes;
  for (const Operand& operand : step.operands) {
    if (!operand.is_weight &&
        (step.is(Op::kPads) || program.numel(operand.node) == program.numel(step.result())))
      nodes.push_back(operand.node);
  }
  return nodes;
}

std::string constant_of(const Program& program, const Step& step) {
  const Value* other = step.argument(Arg::kOther);
  const Value value =
      other == nullptr ? Value() : plain_value(program, step, other - step.op->arguments.data());
  return as_number(value) ? to_string(value) : "";
}

std::string framer_after(const Program& program, const Step& step) {
  const bool centres =
      step.is(Op::kPads) && step.children.size() == 1 && program.steps[step.children[0]].is(Op::kFrames);
  return centres ? short_name(program.steps[step.children[0]]) : "";
}

// A mask, say, that the reference passes and the candidate does not.
std::optional<Explanation> unused_operand(Suspect& suspect) {
  for (const StepId id : suspect.reference_steps) {
    const Step& step = suspect.reference.steps[id];
    for (const Operand& operand : step.operands) {
      if (!step.has_role(operand.argument, Arg::kMask) || step.is(Op::kNeedsMask)) continue;
      const auto proof = suspect.reference_reproduces({.arguments = {{{id, operand.argument}, Value()}}});
      if (!proof) continue;
      const StepId maker = suspect.reference.origin(operand.node);
      const bool is_made_in_run = maker != kNone && suspect.reference.steps[maker].run() == step.run();
      const bool is_never_made =
          suspect.matching.candidate_of(maker) == kNone && suspect.has_unmatched_steps();
      const StepId blamed =
          is_made_in_run && is_never_made && suspect.candidate_steps.size() == 1 ? maker : id;
      const mistake::UnusedMask mask{short_name(step), step.argument_name(operand)};
      return Explanation{Cause::kOperator, mask, proof, blamed};
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Explanation> missing_or_extra_step(Suspect& suspect) {
  if (auto explanation = unused_operand(suspect)) return explanation;
  for (const Side side : kSides) {
    const Program& program = suspect.program(side);
    for (const StepId id : suspect.steps(side) | std::views::reverse | std::views::take(kMaxStepsTried)) {
      const Step& step = program.steps[id];
      for (const NodeId bypass : bypasses(program, step)) {
        const auto proof = suspect.agrees_after(side, {.skipped = {{id, bypass}}});
        if (!proof) continue;
        const mistake::LoneStep lone{short_name(step), constant_of(program, step), side == Side::kReference,
                                     framer_after(program, step)};
        return at_step(side, id, {Cause::kOperator, lone, proof});
      }
    }
  }
  return std::nullopt;
}

// conj() is a view, and so no step that could be left out.
std::optional<Explanation> lazy_conjugation(Suspect& suspect) {
  for (const Side side : kSides) {
    const Program& program = suspect.program(side);
    std::vector<NodeId> nodes{suspect.region(side).result};
    for (const StepId id : suspect.region(side).steps)
      std::ranges::transform(program.steps[id].operands, std::back_inserter(nodes), &Operand::node);
    for (const NodeId node : nodes) {
      const auto values = program.tensor(node).conjugated ? suspect.value(side, node) : std::nullopt;
      if (!values) continue;
      if (const auto proof =
              suspect.agrees_after(side, {.values = {{node, with_signs_flipped(*values, true, false)}}}))
        return Explanation{Cause::kOperator, mistake::LoneStep{"conj", "", side == Side::kReference}, proof};
    }
  }
  return std::nullopt;
}

}  // namespace layerdiff
