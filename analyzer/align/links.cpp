#include "analyzer/align/links.h"

#include "analyzer/contract/generation.h"
#include "analyzer/graph/foreign/runtime.h"

namespace layerdiff {

LinkBuilder::LinkBuilder(Pair& pair, Alignment& alignment, const std::vector<RunPair>& run_pairs)
    : pair_(pair), alignment_(alignment) {
  for (const ModuleCall& call : pair.reference.calls) calls_by_run_.emplace(call.run, &call);
  for (const RunPair& run_pair : run_pairs)
    entries_in_call_[pair.candidate.steps[run_pair.candidate_entry].run()].insert(run_pair.candidate_entry);
}

Link& LinkBuilder::add(Link link) {
  link.run_pair = run_pair_;
  const Geometry &a = pair_.reference.geometry(link.reference), &b = pair_.candidate.geometry(link.candidate);
  link.misshapen |= a.numel() != b.numel() || is_complex(a.dtype) != is_complex(b.dtype) ||
                    (sides_exchanged_ && a.shape.size() == b.shape.size() && a.shape != b.shape);
  const auto [entry, is_new] = known_.try_emplace({link.reference, link.candidate}, alignment_.links.size());
  if (is_new) alignment_.links.push_back(link);
  alignment_.links[entry->second].primary |= link.primary;
  linked_[pair_.reference.identity(link.reference)] |= link.primary;
  return alignment_.links[entry->second];
}

Link& LinkBuilder::add(const Arranged& tensors, LinkRole role, bool primary) {
  return add({.reference = tensors.reference,
              .candidate = tensors.candidate,
              .role = role,
              .primary = primary,
              .is_part = tensors.is_part});
}

void LinkBuilder::add_run(size_t index, std::span<const StepId> post_processing) {
  run_pair_ = index;
  sides_exchanged_ = false;
  inputs_.clear();
  linked_ = {};
  for (const NamedNode& input : run_pair().run->inputs) {
    if (!is_fed_back(pair_.reference, input.node)) inputs_.insert(pair_.reference.identity(input.node));
  }
  for (const StepId id : run_pair().run->steps) link_step(id, LinkRole::kInside);
  link_inputs();
  for (const StepId id : post_processing) link_step(id, LinkRole::kAfterwards);
  link_module_outputs();
  link_state();
  link_outputs(post_processing);
  if (is_cut_short()) return;
  std::vector<StepId> ends;
  for (const Obligation& returned : alignment_.obligations | std::views::reverse) {
    if (returned.run_pair != run_pair_) break;
    const StepId origin =
        returned.link ? pair_.candidate.origin(alignment_.links[*returned.link].candidate) : kNone;
    if (origin != kNone) ends.push_back(origin);
  }
  const Results results = final_results(pair_, alignment_.matching, run_pair(), post_processing, ends);
  for (const Link& link : results.links) oblige(add(link), Obligation::kResult, {"", link.reference});
  for (Link& link : alignment_.links | std::views::reverse) {
    if (link.run_pair != run_pair_) break;
    if (link.primary && !link.is_obliged &&
        results.last_like_steps.contains(pair_.reference.origin(link.reference)))
      oblige(link, Obligation::kResult, {"", link.reference});
  }
  alignment_.parts_ways |= results.part_ways;
}

void LinkBuilder::oblige(Link& link, Obligation::Kind kind, const NamedNode& wanted) {
  link.is_obliged = true;
  if (kind == Obligation::kReturned && link.role != LinkRole::kInput) link.role = LinkRole::kOutput;
  alignment_.obligations.push_back({kind, run_pair_, wanted, &link - alignment_.links.data()});
}

void LinkBuilder::add_fork(size_t index, const Link& tokens) {
  run_pair_ = index;
  sides_exchanged_ = false;
  add(tokens);
}

std::optional<Arranged> LinkBuilder::arrange_for(StepId id, NodeId reference, NodeId candidate) {
  const Step& step = pair_.reference.steps[id];
  if (const auto part = part_for(pair_, run_pair(), reference, candidate))
    return arrange(pair_, reference, candidate, part);
  const Shape &a = pair_.reference.shape(reference), &b = pair_.candidate.shape(candidate);
  const bool spatial = step.is(Op::kSpatial) &&
                       is_same_family(step, pair_.candidate.steps[alignment_.matching.candidate_of(id)]);
  sides_exchanged_ |= spatial && a.size() == b.size() && a != b && numel(a) == numel(b);
  if (spatial || sides_exchanged_) return Arranged{reference, candidate};
  if (step.has_weights()) return arrange_or_last(pair_, reference, candidate);
  return arrange(pair_, reference, candidate, {}).value_or(Arranged{reference, candidate});
}

void LinkBuilder::link_operands(StepId id, StepId counterpart, LinkRole role) {
  const Matching& matching = alignment_.matching;
  const Step& step = pair_.reference.steps[id];
  const bool same_result_size =
      pair_.reference.numel(step.result()) == pair_.candidate.numel(pair_.candidate.result(counterpart));
  for (const auto& [wanted, offered] : corresponding_operands(pair_, matching, id, counterpart)) {
    const bool input = role == LinkRole::kInside && is_input(wanted->node);
    const StepId writer = pair_.reference.origin(wanted->node), other = pair_.candidate.origin(offered->node);
    if (step.is(Op::kCollective) && pair_.reference.is_stored(wanted->node) && !input)
      continue;  // a buffer to receive into
    // A rewrite may reach the same result from other operands. After a jump, that result proves little.
    if (!input && !step.has_weights() && !(step.is(Op::kDiscontinuous | Op::kRanks) && step.follows_layer) &&
        writer != kNone && other != kNone && matching.reference_of(other) != writer &&
        is_in_rewrite(pair_, matching, id)) {
      continue;
    }
    const auto arranged = arrange_for(id, wanted->node, offered->node);
    // One side may repeat or pad what the other broadcasts or masks.
    if (!arranged ||
        (!input && !step.has_weights() && same_result_size &&
         pair_.reference.numel(arranged->reference) != pair_.candidate.numel(arranged->candidate))) {
      continue;
    }
    add({.reference = arranged->reference,
         .candidate = arranged->candidate,
         .role = input ? LinkRole::kInput : role,
         .reference_reader = id,
         .candidate_reader = counterpart,
         .is_part = arranged->is_part});
  }
}

// A norm that is written out may apply its gain before it divides.
bool LinkBuilder::is_midway(StepId id) const {
  const Program& candidate = pair_.candidate;
  const Step &step = pair_.reference.steps[id], &last = candidate.steps[alignment_.matching.result_of(id)];
  if (!step.has_weights() || !last.is(Op::kMultiply) || last.children.size() != 1) return false;
  return candidate.steps[last.children[0]].is(Op::kMultiply | Op::kDivide) &&
         alignment_.matching.reference_of(last.children[0]) == kNone &&
         (!step.is(Op::kMultiply) || is_in_rewrite(pair_, alignment_.matching, id));
}

// The candidate's convolution then gives what the reference's batch norm does.
bool LinkBuilder::has_folded_norm(StepId id) const {
  const Program &reference = pair_.reference, &candidate = pair_.candidate;
  const Step &step = reference.steps[id], &other = candidate.steps[alignment_.matching.candidate_of(id)];
  const Operand *wanted = step.operand(Arg::kWeight), *got = other.operand(Arg::kWeight);
  return foreign::is_optimised(candidate.trace) && step.is(Op::kConvolution) && wanted != nullptr &&
         got != nullptr && step.children.size() == 1 &&
         reference.steps[step.children[0]].is(Op::kBatchNorm) &&
         alignment_.matching.candidate_of(step.children[0]) == kNone &&
         !pair_.same_weight(wanted->node, got->node);
}

void LinkBuilder::link_step(StepId id, LinkRole role) {
  const Matching& matching = alignment_.matching;
  const StepId counterpart = matching.candidate_of(id);
  if (counterpart == kNone) return;
  for (const Share& share : matching.shares_of(id)) {
    link_operands(id, share.candidate, role);
    const auto results = shared_results(pair_, id, share);
    const auto arranged =
        results ? arrange_for(id, pair_.reference.view(results->first), pair_.candidate.view(results->second))
                : std::nullopt;
    if (!arranged) continue;
    add(*arranged, role, true).is_reordered = !share.candidate_features.is_contiguous();
  }
  if (!matching.shares_of(id).empty()) return;

  if (is_midway(id) || link_after_scaling_back(id, role)) return;
  if (pair_.reference.steps[id].is(Op::kComposite) &&
      !is_same_kind(pair_.reference.steps[id], pair_.candidate.steps[counterpart])) {
    return link_written_out(id, role);
  }
  if (const Step &wanted = pair_.reference.steps[id], &offered = pair_.candidate.steps[counterpart];
      (wanted.is(Op::kRecurrent) || offered.is(Op::kRecurrent)) && !is_same_kind(wanted, offered)) {
    return link_recurrence(id, role);
  }
  link_operands(id, counterpart, role);
  if (has_folded_norm(id)) return;
  const Step &step = pair_.reference.steps[id], &last = pair_.candidate.steps[matching.result_of(id)];
  const bool same_operator = step.schema->name == pair_.candidate.steps[counterpart].schema->name;
  for (size_t i = 0; i < (same_operator ? std::min(step.outputs.size(), last.outputs.size()) : 1); ++i) {
    if (const auto arranged = arrange_for(id, step.outputs[i], last.outputs[i])) add(*arranged, role, true);
  }
}

}  // namespace layerdiff
