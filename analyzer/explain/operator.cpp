#include <algorithm>
#include <ranges>

#include "analyzer/explain/hypotheses.h"
#include "analyzer/judge/recipe.h"

namespace layerdiff {
namespace {

// The operands that a step could hand on in place of its result.
std::vector<NodeId> bypasses(const Program& program, const Step& step) {
  std::vector<NodeId> nodes;
  for (const Operand& operand : step.operands) {
    if (!operand.is_weight && program.numel(operand.node) == program.numel(step.result()))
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

// The candidate's step reads the result of another layer than the reference's does.
std::optional<Explanation> wrong_wiring(Suspect& suspect) {
  const StepId used = suspect.matching.reference_of(suspect.candidate.origin(suspect.link.candidate));
  const StepId meant = suspect.reference.origin(suspect.link.reference);
  if (used == kNone || meant == kNone || used == meant ||
      (suspect.link.reference_reader == kNone && !suspect.link.is_obliged))
    return std::nullopt;
  const auto place = [&](StepId id) {
    const Step& step = suspect.reference.steps[id];
    return std::pair(short_name(step), suspect.reference.module_name(step.module()));
  };
  const StepId reader = suspect.link.reference_reader;
  const mistake::Wiring wiring{reader == kNone ? "" : short_name(suspect.reference.steps[reader]),
                               place(used), place(meant)};
  return Explanation{Cause::kOperator, wiring, Proof(),
                     reader,           kNone,  reader == kNone ? suspect.run_pair.run->module : 0};
}

}  // namespace

std::optional<Explanation> missing_or_extra_step(Suspect& suspect) {
  if (auto explanation = unused_operand(suspect)) return explanation;
  for (const bool missing : {true, false}) {
    const Program& program = missing ? suspect.reference : suspect.candidate;
    for (const StepId id : (missing ? suspect.reference_steps : suspect.candidate_steps) |
                               std::views::reverse | std::views::take(kMaxStepsTried)) {
      const Step& step = program.steps[id];
      for (const NodeId bypass : bypasses(program, step)) {
        const Changes changes{.skipped = {{id, bypass}}};
        const auto proof =
            missing ? suspect.reference_reproduces(changes) : suspect.candidate_repaired(changes);
        if (!proof) continue;
        Explanation explanation{Cause::kOperator,
                                mistake::LoneStep{short_name(step), constant_of(program, step), missing},
                                proof};
        (missing ? explanation.reference_step : explanation.candidate_step) = id;
        return explanation;
      }
    }
  }
  return std::nullopt;
}

// conj() is a view, and so no step that could be left out.
std::optional<Explanation> lazy_conjugation(Suspect& suspect) {
  for (const bool missing : {true, false}) {
    const Program& program = missing ? suspect.reference : suspect.candidate;
    const Region& region = missing ? suspect.regions.reference : suspect.regions.candidate;
    std::vector<NodeId> nodes{region.result};
    for (const StepId id : region.steps)
      std::ranges::transform(program.steps[id].operands, std::back_inserter(nodes), &Operand::node);
    for (const NodeId node : nodes) {
      if (!program.tensor(node).conjugated) continue;
      const auto values = missing ? suspect.reference_value(node) : suspect.candidate_value(node);
      if (!values) continue;
      const Changes changes{.values = {{node, with_signs_flipped(*values, true, false)}}};
      if (const auto proof =
              missing ? suspect.reference_reproduces(changes) : suspect.candidate_repaired(changes))
        return Explanation{Cause::kOperator, mistake::LoneStep{"conj", "", missing}, proof};
    }
  }
  return std::nullopt;
}

std::optional<Explanation> different_steps(Suspect& suspect) {
  const std::vector<StepId>&wanted = suspect.reference_steps, &offered = suspect.candidate_steps;
  if (wanted.empty() && offered.empty()) return wrong_wiring(suspect);
  const mistake::OtherSteps steps{names_of(suspect.reference, wanted), names_of(suspect.candidate, offered)};
  const size_t limit = suspect.link.role == LinkRole::kAfterwards ? kShortPostProcessing : kShortRegion;
  // One operator against a function that the other side writes out, such as an activation.
  const auto is_one_function = [](const Program& program, const std::vector<StepId>& steps) {
    return std::ranges::all_of(steps, [&](StepId id) {
      return !program.steps[id].has_weights() &&
             program.numel(program.result(id)) == program.numel(program.result(steps[0]));
    });
  };
  const bool is_short =
      wanted.empty() || offered.empty() || std::max(wanted.size(), offered.size()) <= limit ||
      (std::min(wanted.size(), offered.size()) == 1 && suspect.regions.reference.frontier.size() == 1 &&
       is_one_function(suspect.reference, wanted) && is_one_function(suspect.candidate, offered));
  // With no step and no link behind it, the candidate's value came from code that the hook cannot see.
  const bool is_opaque = offered.empty() && suspect.regions.candidate.frontier.empty();
  if (steps.reference == steps.candidate || !is_short || is_opaque || suspect.said() == nullptr ||
      suspect.recorded() == nullptr || suspect.wanted() == nullptr) {
    return std::nullopt;
  }
  const auto pairs = paired_steps(suspect);
  // If one side only has more steps, and leaving one out did not help, the mistake is in those they share.
  const bool same_kinds = !pairs.empty() &&
                          (pairs.size() == wanted.size() || pairs.size() == offered.size()) &&
                          suspect.link.role != LinkRole::kAfterwards;
  if (same_kinds && !std::ranges::all_of(pairs, [&](const auto& pair) {
        return suspect.reference.steps[pair.first].is(Op::kHasModes);
      })) {
    return std::nullopt;
  }
  const double rounding = deviation(*suspect.said(), *suspect.recorded());
  if (rounding > suspect.rounding_allowance()) return std::nullopt;
  return Explanation{Cause::kOperator, steps, Proof{Proof::kObserved, rounding}};
}

}  // namespace layerdiff
