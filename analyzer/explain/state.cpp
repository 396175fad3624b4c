// One side carries a tensor from one call to the next, and the other does not.
#include <algorithm>
#include <ranges>

#include "analyzer/explain/hypotheses.h"

namespace layerdiff {
namespace {

// Plain tensor code shows only the layer by which each call was found, and other layers may come before that.
StepId start_of_plain_call(const Suspect& suspect) {
  const RunPair& run_pair = suspect.run_pair;
  const bool is_first_layer =
      std::ranges::none_of(suspect.reference.steps[run_pair.reference_entry].parents,
                           [&](StepId id) { return suspect.reference.steps[id].follows_layer; });
  return is_first_layer && run_pair.begin > 0 ? run_pair.candidate_entry : run_pair.begin;
}

// What the region reads of an earlier call's results.
std::set<NodeId> state_in(const Suspect& suspect, Side side) {
  const Program& program = suspect.program(side);
  const RunPair& run_pair = suspect.run_pair;
  const Run* now =
      program.run_of(side == Side::kReference ? run_pair.reference_entry : run_pair.candidate_entry);
  if (suspect.link.role == LinkRole::kAfterwards) return {};
  const auto is_earlier = [&](StepId id) {
    if (id == kNone || !program.steps[id].follows_layer) return false;
    if (now == nullptr || now->module == 0)
      return side == Side::kCandidate && id < start_of_plain_call(suspect);
    const Run* then = program.run_of(id);
    return then != nullptr && then->number < now->number && then->module == now->module;
  };
  std::set<NodeId> nodes{suspect.region(side).result};
  for (const StepId id : suspect.region(side).steps | std::views::filter(std::not_fn(is_earlier))) {
    for (const Operand& operand : program.steps[id].operands) nodes.insert(operand.node);
  }
  std::erase_if(nodes, [&](NodeId node) { return !is_earlier(program.origin(node)); });
  return nodes;
}

}  // namespace

std::optional<Side> state_read(const Suspect& suspect) {
  const bool in_reference = !state_in(suspect, Side::kReference).empty();
  if (suspect.run_pair.generation_step >= 0 ||
      suspect.candidate.run_of(suspect.run_pair.candidate_entry) == nullptr ||
      in_reference == !state_in(suspect, Side::kCandidate).empty())
    return std::nullopt;
  return in_reference ? Side::kReference : Side::kCandidate;
}

std::optional<Explanation> kept_state(Suspect& suspect) {
  for (const Side side : kSides) {
    const Program& program = suspect.program(side);
    Changes changes;
    for (const NodeId node : state_in(suspect, side))
      changes.values[node] = make_zeros(widened(program.dtype(node)), program.shape(node));
    const bool is_alone = !changes.values.empty() && state_in(suspect, other_side(side)).empty();
    const auto proof = is_alone ? suspect.agrees_after(side, changes) : std::nullopt;
    if (!proof) continue;
    const std::optional<Part>& part = suspect.run_pair.part;
    const bool is_batched = part && !part->of_reference && side == Side::kReference;
    return Explanation{Cause::kOperator, mistake::KeptState{side, is_batched ? part->total / part->count : 0},
                       proof};
  }
  return std::nullopt;
}

}  // namespace layerdiff
