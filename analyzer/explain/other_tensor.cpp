// Both sides run the same steps, and one of them then reads another tensor.
#include <algorithm>
#include <ranges>

#include <fmt/format.h>

#include "analyzer/explain/hypotheses.h"
#include "analyzer/judge/recipe.h"

namespace layerdiff {
namespace {

// The step whose result is read here, if it works in place and its counterpart does not.
StepId overwriter_of(const Suspect& suspect, Side side, NodeId node) {
  const Program &program = suspect.program(side), &other = suspect.program(other_side(side));
  const StepId id = program.origin(node), counterpart = suspect.counterpart(side, id);
  const bool is_alone =
      counterpart != kNone && program.steps[id].is_in_place() && !other.steps[counterpart].is_in_place();
  return is_alone && !program.steps[id].operands.empty() ? id : kNone;
}

std::optional<Explanation> read_after_write(Suspect& suspect, Side side, NodeId node, StepId reader) {
  const Program& program = suspect.program(side);
  const Geometry& read = program.geometry(program.source(node));
  for (StepId id = overwriter_of(suspect, side, node), tried = 0; id != kNone && ++tried <= kMaxWritesBack;) {
    const NodeId operand = program.steps[id].operands[0].node;
    const auto values = readable_values(program, operand);
    if (!values || !covers(program.geometry(operand), read) || read.numel() != program.numel(node)) break;
    const Array unwritten =
        reshaped(project(widened(*values), program.geometry(operand), read), program.shape(node));
    if (const auto proof = suspect.agrees_after(side, {.values = {{node, unwritten}}})) {
      const mistake::Overwritten what{short_name(program.steps[id]),
                                      reader == kNone ? "" : short_name(program.steps[reader]), side};
      StepLists steps{suspect.regions.reference.steps, suspect.regions.candidate.steps};
      std::vector<StepId>& own = side == Side::kReference ? steps.reference : steps.candidate;
      if (!std::ranges::binary_search(own, id)) own.insert(std::ranges::lower_bound(own, id), id);
      return at_step(side, id, {.cause = Cause::kOperator, .what = what, .proof = proof, .steps = steps});
    }
    id = overwriter_of(suspect, side, operand);
  }
  return std::nullopt;
}

}  // namespace

std::optional<Explanation> overwritten_tensor(Suspect& suspect) {
  for (const Side side : kSides) {
    const Program& program = suspect.program(side);
    const StepId last_reader =
        side == Side::kReference ? suspect.link.reference_reader : suspect.link.candidate_reader;
    std::vector<std::pair<NodeId, StepId>> reads{{suspect.region(side).result, last_reader}};
    for (const StepId id : suspect.steps(side) | std::views::take(kMaxStepsTried)) {
      for (const Operand& operand : program.steps[id].operands) reads.emplace_back(operand.node, id);
    }
    for (const auto& [node, reader] : reads) {
      // Where the other side runs the step on this path too, its result is meant to be read.
      const StepId counterpart = suspect.counterpart(side, overwriter_of(suspect, side, node));
      if (counterpart == kNone || std::ranges::binary_search(suspect.steps(other_side(side)), counterpart))
        continue;
      if (auto explanation = read_after_write(suspect, side, node, reader)) return explanation;
    }
  }
  return std::nullopt;
}

std::optional<Explanation> exchanged_operands(Suspect& suspect) {
  for (const auto& [id, other] : suspect.pairs | std::views::take(kMaxStepsTried)) {
    const Step& step = suspect.reference.steps[id];
    const auto operands =
        std::span(step.operands)
            .first(step.is(Op::kCommutes) ? 0 : std::min(step.operands.size(), kMaxOperandsTried));
    for (auto a = operands.begin(); a != operands.end(); ++a) {
      for (auto b = std::next(a); b != operands.end(); ++b) {
        const bool are_alike = !a->is_weight && !b->is_weight && a->node != b->node &&
                               suspect.reference.shape(a->node) == suspect.reference.shape(b->node);
        const auto first = are_alike ? suspect.reference_value(a->node) : std::nullopt,
                   second = first ? suspect.reference_value(b->node) : std::nullopt;
        const auto proof =
            first && second
                ? suspect.reference_reproduces({.values = {{a->node, *second}, {b->node, *first}}})
                : std::nullopt;
        const auto name = [&](const Operand& it) {
          return a->argument == b->argument ? fmt::format("{}[{}]", step.argument_name(it), it.item)
                                            : std::string(common_name(*step.schema, it.argument));
        };
        if (proof)
          return Explanation{Cause::kOperator,
                             mistake::ExchangedOperands{short_name(step), name(*a), name(*b)}, proof, id,
                             other};
      }
    }
  }
  return std::nullopt;
}

std::optional<Explanation> other_tensor_read(Suspect& suspect) {
  const Program& reference = suspect.reference;
  const auto& frontier = suspect.regions.candidate.frontier;
  const StepId reader = suspect.link.reference_reader;
  if (!suspect.reference_steps.empty() || !suspect.candidate_steps.empty() || frontier.size() != 1 ||
      (reader == kNone && !suspect.link.is_obliged))
    return std::nullopt;
  const NodeId used = suspect.links[frontier.begin()->second].reference, meant = suspect.link.reference;
  if (reference.identity(used) == reference.identity(meant) ||
      reference.origin(used) == reference.origin(meant))
    return std::nullopt;
  // Where the two readers are no counterparts after all, what they read says nothing.
  if (reader != kNone &&
      (reference.origin(used) >= reader || suspect.link.candidate_reader == kNone ||
       (reference.steps[reader].has_weights() &&
        !same_weights(suspect.pair, suspect.matching, reader, suspect.link.candidate_reader))))
    return std::nullopt;
  const auto place = [&](NodeId node) {
    const StepId id = reference.origin(node);
    return id == kNone ? std::pair<std::string, std::string>()
                       : std::pair(short_name(reference.steps[id]),
                                   reference.module_name(reference.steps[id].module()));
  };
  const mistake::Wiring wiring{reader == kNone ? "" : short_name(reference.steps[reader]), place(used),
                               place(meant)};
  const Proof proof{Proof::kObserved, suspect.pair.deviation(used, suspect.link.candidate)};
  return Explanation{
      Cause::kOperator,
      wiring,
      proof.residual <= output_allowance(suspect.precision) ? std::optional(proof) : std::nullopt,
      reader,
      kNone,
      reader == kNone ? suspect.run_pair.run->module : 0};
}

}  // namespace layerdiff
