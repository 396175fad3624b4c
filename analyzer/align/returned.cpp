// The counterparts of what a run returns.
#include <cmath>
#include <ranges>

#include "analyzer/align/links.h"
#include "analyzer/contract/generation.h"

namespace layerdiff {
namespace {

// The view of its output that the reference goes on with, such as the first token, if that is returned.
std::optional<Arranged> view_taken_afterwards(const Pair& pair, NodeId output, NodeId returned) {
  const Program& reference = pair.reference;
  const auto used = reference.used_results.find(reference.snapshot_id(output));
  if (used == reference.used_results.end()) return std::nullopt;
  std::set<NodeId> views = used->second;
  std::erase_if(views, [&](NodeId node) {
    return !covers(reference.geometry(output), reference.geometry(node)) ||
           squeezed(reference.shape(node)) != squeezed(pair.candidate.shape(returned));
  });
  if (views.empty()) return std::nullopt;
  return Arranged{std::ranges::min(views, {}, [&](NodeId node) { return pair.deviation(node, returned); }),
                  returned, true};
}

// On a GPU the hook cannot read indices at once, so it records a write to some rows as one to all.
bool is_partly_written(const Program& program, NodeId node) {
  const StepId writer = program.origin(node);
  const auto is_index = [&](const Operand& in) { return program.dtype(in.node) == DType::kInt64; };
  return program.snapshot(node).base != 0 ||
         (writer != kNone && program.steps[writer].is_in_place() && program.is_float(node) &&
          std::ranges::any_of(program.steps[writer].operands, is_index));
}

// The rows in use, where the candidate writes its cache into room that it has set aside.
std::optional<Arranged> start_of_cache(const Pair& pair, NodeId output, NodeId returned) {
  const Shape& wanted = pair.reference.shape(output);
  Tensor used = pair.candidate.tensor(returned);
  if (!is_partly_written(pair.candidate, returned) || used.geometry.shape.size() != wanted.size())
    return std::nullopt;
  const auto [rows, room] = std::ranges::mismatch(wanted, used.geometry.shape);
  if (rows == wanted.end() || *rows > *room) return std::nullopt;
  *room = *rows;
  return used.geometry.shape == wanted ? std::optional(Arranged{output, pair.candidate.view(used)})
                                       : std::nullopt;
}

// Where the output is less or more than its link holds, what the candidate has in its place. Otherwise kNone.
NodeId slice_in_its_place(const Pair& pair, NodeId output, const Link& link) {
  const Program& candidate = pair.candidate;
  const int64_t size = pair.reference.numel(output), linked = pair.reference.numel(link.reference);
  if (size > linked) return link.candidate;
  std::vector<NodeId> views =
      size < linked ? candidate.nodes_on(candidate.snapshot_id(link.candidate)) : std::vector<NodeId>();
  std::erase_if(views, [&](NodeId node) {
    return squeezed(candidate.shape(node)) != squeezed(pair.reference.shape(output));
  });
  return views.empty()
             ? kNone
             : std::ranges::min(views, {}, [&](NodeId node) { return pair.deviation(output, node); });
}

// Computed in a call that is seen to return, and neither returned nor read.
bool is_thrown_away(const Program& program, NodeId node) {
  const StepId origin = program.origin(node);
  const Run* run = origin == kNone ? nullptr : program.run_of(origin);
  return run != nullptr && run->outputs_announced && program.steps[origin].children.empty() &&
         std::ranges::none_of(run->outputs, [&](const NamedNode& output) {
           return program.origin(output.node) == origin || program.origin(output.node) == kNone;
         });
}

}  // namespace

// Its last tensor is then no output, and would pass for a missing step.
bool LinkBuilder::is_cut_short() const {
  const Program &reference = pair_.reference, &candidate = pair_.candidate;
  const Run &run = *run_pair().run, *other = candidate.run_of(run_pair().candidate_entry);
  const bool is_last = run.steps.back() + 1 == std::ssize(reference.steps);
  const bool other_is_last = run_pair().end == std::ssize(candidate.steps);
  return (!reference.trace.incomplete.empty() && is_last && !run.outputs_announced) ||
         (other != nullptr && other->threw) ||
         (!candidate.trace.incomplete.empty() && other_is_last &&
          (other == nullptr || !other->outputs_announced));
}

// The counterpart of its step or of the nearest matched ones before, and the unmatched steps that follow.
std::vector<StepId> LinkBuilder::steps_related_to(NodeId output) const {
  const StepId origin = pair_.reference.origin(output);
  if (origin == kNone) return {};
  std::vector<StepId> related = alignment_.matching.results_of(origin);
  if (related.empty()) related = matched_ancestors(pair_, alignment_.matching, origin);
  const auto is_free = [&](StepId id) { return alignment_.matching.reference_of(id) == kNone; };
  std::ranges::copy_if(reach(pair_.candidate, related, &Step::children, is_free), std::back_inserter(related),
                       is_free);
  return related;
}

std::vector<Counterpart> LinkBuilder::counterparts_in_call(const std::vector<NamedNode>& values) {
  const std::vector<NamedNode>& outputs = run_pair().run->outputs;
  std::pair<NodeId, std::vector<StepId>> related{kNone, {}};
  return pair_returned(outputs, values, [&](size_t wanted, size_t offered) {
    const NodeId output = outputs[wanted].node, returned = values[offered].node;
    const StepId origin = pair_.candidate.origin(returned);
    const int size = are_same_size(pair_, output, returned, run_pair().part) ? kSameSize : 0;
    const auto alike = [&] {
      return size > 0 && pair_.dissimilarity(output, returned) < kCloseMoments ? kSameValues : 0;
    };
    if (origin != kNone && alignment_.matching.result_of(pair_.reference.origin(output)) == origin)
      return kSameOrigin + size + alike();
    // The result of another step is no counterpart of a cache, which would be costly to read.
    if (alignment_.matching.reference_of(origin) != kNone && is_nested(outputs[wanted].name)) return size;
    if (related.first != output) related = {output, steps_related_to(output)};
    return size + alike() + (std::ranges::count(related.second, origin) > 0 ? kFollowsFromIt : 0);
  });
}

// The latest first, so that a hidden state does not claim the output that is computed from it.
std::vector<Counterpart> LinkBuilder::counterparts_by_dataflow(const std::vector<NamedNode>& offered) {
  const Program& candidate = pair_.candidate;
  const std::vector<NamedNode>& outputs = run_pair().run->outputs;
  std::vector<Counterpart> counterparts(outputs.size());
  std::multimap<NodeId, size_t, std::greater<>> latest_first;
  for (size_t index = 0; index < outputs.size() && !offered.empty(); ++index)
    latest_first.emplace(outputs[index].node, index);
  std::set<size_t> taken;
  for (const auto& [output, index] : latest_first) {
    if (taken.size() == offered.size()) break;
    const StepId counterpart = alignment_.matching.result_of(pair_.reference.origin(output));
    const std::vector<StepId> related = steps_related_to(output);
    std::optional<std::pair<bool, double>> best;
    for (size_t other = 0; other < offered.size(); ++other) {
      const StepId origin = candidate.origin(offered[other].node);
      const bool same_size = are_same_size(pair_, output, offered[other].node, run_pair().part);
      const bool is_counterpart = counterpart != kNone && origin == counterpart;
      const bool fits =
          is_counterpart || origin == kNone ? same_size : std::ranges::count(related, origin) > 0;
      if (!fits || taken.contains(other)) continue;
      const std::pair misfit(!is_counterpart, pair_.dissimilarity(output, offered[other].node));
      if (best && misfit >= *best) continue;
      best = misfit;
      counterparts[index] = {other, same_size && origin != kNone && !is_nested(outputs[index].name)};
    }
    if (const auto chosen = counterparts[index].offered) taken.insert(*chosen);
  }
  return counterparts;
}

// A language model may give its last token alone, which is no answer to a call on earlier ones.
bool LinkBuilder::lacks_this_token(NodeId output, NodeId returned) const {
  const std::optional<Part>& part = run_pair().part;
  if (!part || part->is_last()) return false;
  const int64_t tokens = tokens_at(pair_.reference, token_lookup(pair_.reference, *run_pair().run));
  return tokens == (part->of_reference ? part->total : part->count) &&
         (returned == kNone || pair_.reference.numel(output) == pair_.candidate.numel(returned));
}

void LinkBuilder::link_returned(const NamedNode& output, NodeId returned) {
  const Program& reference = pair_.reference;
  const auto& part = run_pair().part;
  auto arranged = arrange_strictly(pair_, output.node, returned, part);
  if (!arranged) arranged = view_taken_afterwards(pair_, output.node, returned);
  if (!arranged && is_nested(output.name)) arranged = start_of_cache(pair_, output.node, returned);
  if (!arranged && scores_tokens(reference, *run_pair().run, output.node)) {
    const StepId lookup = token_lookup(reference, *run_pair().run);
    const int64_t tokens = std::max(tokens_at(reference, lookup),
                                    tokens_at(pair_.candidate, alignment_.matching.candidate_of(lookup)));
    arranged = arrange_strictly(pair_, output.node, returned, part, tokens);
  }
  Link& link = add(arranged.value_or(rows_of_batch(pair_, output.node, returned, part)), LinkRole::kOutput,
                   !is_linked(output.node));
  link.misshapen |= !arranged;
  oblige(link, Obligation::kReturned, output);
}

// Where the candidate is not seen to return it, the tensor that plays its part will do.
bool LinkBuilder::link_in_its_part(const NamedNode& output) {
  const Program &reference = pair_.reference, &candidate = pair_.candidate;

  if (const StepId origin = reference.origin(output.node); origin == kNone && !is_linked(output.node)) {
    std::vector<NodeId> offered;
    for (const Parameter* parameter :
         reference.parameter(output.node) != nullptr ? candidate.parameters : std::vector<const Parameter*>())
      offered.push_back(candidate.view(parameter->tensor));
    for (StepId id = run_pair().end; id-- > run_pair().candidate_entry && offered.size() < kSearchLimit;) {
      if (candidate.steps[id].children.empty()) offered.push_back(candidate.result(id));
    }
    link_by_value(output.node, offered, kAlikeValues, LinkRole::kOutput);
  } else if (!is_linked(output.node)) {
    link_by_value(output.node, tensors_downstream(output.node), INFINITY, LinkRole::kOutput);
  }
  std::vector<Link*> links;
  for (const bool primary : {true, false}) {
    for (Link& link : alignment_.links | std::views::reverse) {
      if (link.run_pair != run_pair_) break;
      if (link.primary == primary && !link.is_state &&
          reference.identity(link.reference) == reference.identity(output.node) &&
          !is_thrown_away(candidate, link.candidate)) {
        links.push_back(&link);
      }
    }
    if (!links.empty()) break;
  }
  if (const NodeId slice =
          links.size() == 1 && !run_pair().part ? slice_in_its_place(pair_, output.node, *links[0]) : kNone;
      slice != kNone) {
    link_returned(output, slice);
  } else {
    for (Link* link : links) oblige(*link, Obligation::kReturned, output);
  }
  return !links.empty();
}

// The candidate's values that may answer to the run's, and whether they come from a call that is just this
// run.
std::pair<std::vector<NamedNode>, bool> LinkBuilder::returned_by_candidate(
    std::span<const StepId> post_processing) {
  const Program& candidate = pair_.candidate;
  const Matching& matching = alignment_.matching;
  const Run& run = *run_pair().run;
  StepId last = run_pair().candidate_entry;
  for (const StepId id : run.steps) last = std::max(last, matching.candidate_of(id));
  const Run* call = candidate.run_of(last);
  if (call == nullptr || call->module == 0 || run.module == 0 || is_cut_short()) return {};

  // A port may cut the model in two, or wrap it together with what follows.
  const std::set<StepId>& entries = entries_in_call_[call->number];
  if (entries.upper_bound(run_pair().candidate_entry) != entries.end()) return {};
  const auto is_in_call = [&](StepId id) {
    return matching.candidate_of(id) != kNone && candidate.run_of(matching.candidate_of(id)) == call;
  };
  const bool is_same_call = run.outputs_announced && call->has_returned &&
                            call == candidate.run_of(run_pair().candidate_entry) && entries.size() <= 1 &&
                            std::ranges::none_of(post_processing, is_in_call);
  return {is_same_call && !call->outputs_announced ? std::vector<NamedNode>() : call->outputs, is_same_call};
}

void LinkBuilder::link_outputs(std::span<const StepId> post_processing) {
  const Run& run = *run_pair().run;
  const auto [offered, is_same_call] = returned_by_candidate(post_processing);
  const std::vector<Counterpart> counterparts =
      is_same_call ? counterparts_in_call(offered) : counterparts_by_dataflow(offered);

  // Whatever is computed on the way to another output needs no counterpart of its own.
  std::vector<bool> is_paired(counterparts.size());
  std::transform(counterparts.begin(), counterparts.end(), is_paired.begin(),
                 std::mem_fn(&Counterpart::is_certain));
  const std::vector<bool> is_spare =
      waivable_outputs(pair_.reference, run, is_same_call ? is_paired : outputs_at_end(pair_.reference, run));
  for (size_t index = 0; index < counterparts.size(); ++index) {
    const NamedNode& output = run.outputs[index];
    const Counterpart& counterpart = counterparts[index];
    const bool is_returned = counterpart.offered && (counterpart.is_certain || !is_spare[index]);
    const NodeId returned = is_returned ? offered[counterpart.offered.value_or(0)].node : kNone;
    if (lacks_this_token(output.node, returned) && (is_returned || !is_linked(output.node))) {
      is_paired[index] = true;
    } else if (is_returned) {
      // A loose end of inferred code may yet be rearranged, or be the result of more post-processing.
      const auto freely =
          is_same_call ? std::nullopt : arrange(pair_, output.node, returned, run_pair().part);
      if (freely)
        oblige(add(*freely, LinkRole::kOutput, !is_linked(output.node)), Obligation::kReturned, output);
      if (!freely && (is_same_call || !run_pair().part || !link_in_its_part(output)))
        link_returned(output, returned);
      is_paired[index] = true;
    } else {
      is_paired[index] = !is_same_call && !is_spare[index] && !is_cut_short() && link_in_its_part(output);
    }
  }

  // One that was spare for the sake of an output with no counterpart has to answer for itself.
  std::vector<bool> is_waived = waivable_outputs(pair_.reference, run, is_paired);
  for (size_t index = counterparts.size(); index-- > 0 && !is_same_call && !is_cut_short();) {
    const NamedNode& output = run.outputs[index];
    if (is_paired[index] || is_waived[index] || !is_linked(output.node) || !link_in_its_part(output))
      continue;
    is_paired[index] = true;
    is_waived = waivable_outputs(pair_.reference, run, is_paired);
  }
  for (size_t index = 0; index < counterparts.size(); ++index) {
    if (is_paired[index]) continue;
    const NamedNode& output = run.outputs[index];
    const bool is_misplaced = counterparts[index].is_out_of_order && !is_nested(output.name);
    alignment_.obligations.push_back({Obligation::kReturned, run_pair_, output, std::nullopt,
                                      is_waived[index] && !is_misplaced, is_misplaced});
  }
}

}  // namespace layerdiff
