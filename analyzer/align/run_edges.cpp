#include <cmath>
#include <ranges>

#include "analyzer/align/links.h"

namespace layerdiff {

const Run* LinkBuilder::candidate_run_at(StepId step) const {
  const auto run = pair_.candidate.runs.find(pair_.candidate.steps[step].run());
  return run == pair_.candidate.runs.end() ? nullptr : &run->second;
}

bool LinkBuilder::is_cut_short() const {
  const Program &reference = pair_.reference, &candidate = pair_.candidate;
  const Run &run = *run_pair().run, *other = candidate_run_at(run_pair().candidate_entry);
  const bool is_last = run.steps.back() + 1 == std::ssize(reference.steps);
  const bool other_is_last = run_pair().end == std::ssize(candidate.steps);
  return (!reference.trace.incomplete.empty() && is_last && !run.outputs_announced) ||
         (other != nullptr && other->threw) ||
         (!candidate.trace.incomplete.empty() && other_is_last &&
          (other == nullptr || !other->outputs_announced));
}

// What the candidate's matched steps read, directly or not, that no matched step computed. Latest first.
std::vector<NodeId> LinkBuilder::tensors_entering() const {
  const Program& candidate = pair_.candidate;
  const auto is_free = [&](StepId id) { return alignment_.matching.reference_of(id) == kNone; };
  std::set<NodeId, std::greater<>> tensors;
  std::unordered_set<StepId> seen;
  for (const StepId id : run_pair().run->steps) {
    const StepId counterpart = alignment_.matching.candidate_of(id);
    if (counterpart == kNone) continue;
    std::vector<StepId> steps = reach(candidate, {counterpart}, &Step::parents,
                                      [&](StepId step) { return is_free(step) && !seen.contains(step); });
    std::erase_if(steps, [&](StepId step) { return !is_free(step) || !seen.insert(step).second; });
    steps.push_back(counterpart);
    for (const StepId step : steps) {
      for (const Operand& operand : candidate.steps[step].operands) {
        const StepId origin = candidate.origin(operand.node);
        if (!operand.is_weight && (origin == kNone || is_free(origin)))
          tensors.insert(candidate.source(operand.node));
      }
    }
  }
  return {tensors.begin(), tensors.end()};
}

void LinkBuilder::link_inputs() {
  const Program &reference = pair_.reference, &candidate = pair_.candidate;
  const Run* announced = candidate_run_at(run_pair().candidate_entry);
  if (announced != nullptr && !announced->inputs_announced) announced = nullptr;
  std::vector<NodeId> wanted;
  for (const NamedNode& input : run_pair().run->inputs) {
    if (is_input(input.node)) wanted.push_back(input.node);
  }
  std::vector<NodeId> offered;
  if (announced != nullptr) {
    for (const NamedNode& input : announced->inputs) offered.push_back(input.node);
  } else if (!std::ranges::all_of(wanted, [&](NodeId node) { return is_linked(node); })) {
    offered = tensors_entering();
  }

  // Dataflow first, since inputs may be exchanged; then equal values; then order.
  for (size_t index = alignment_.links.size(); index-- > 0;) {
    const Link link = alignment_.links[index];
    if (link.run_pair != run_pair_) break;
    if (link.role != LinkRole::kInput) continue;
    const auto reference_input = std::ranges::find_if(
        wanted, [&](NodeId in) { return reference.identity(in) == reference.identity(link.reference); });
    const auto candidate_input = std::ranges::find_if(
        offered, [&](NodeId in) { return candidate.identity(in) == candidate.identity(link.candidate); });
    if (announced != nullptr && reference_input != wanted.end() && candidate_input != offered.end() &&
        reference.numel(*reference_input) == candidate.numel(*candidate_input)) {
      add({*reference_input, *candidate_input, 0, LinkRole::kInput, true});
      wanted.erase(reference_input);
    }
    std::erase_if(offered,
                  [&](NodeId in) { return candidate.identity(in) == candidate.identity(link.candidate); });
  }
  std::erase_if(wanted, [&](NodeId node) {
    if (is_linked(node) && announced == nullptr) return true;
    // A single position equals many a mask by chance.
    std::vector<NodeId> fitting = offered;
    std::erase_if(fitting, [&](NodeId in) {
      return announced == nullptr && (run_pair().part || reference.numel(node) == 1) &&
             !reference.is_float(node) && reference.dtype(node) != candidate.dtype(in);
    });
    if (!link_by_value(node, fitting, kEqualInput, LinkRole::kInput)) return is_linked(node);
    std::erase(offered, alignment_.links.back().candidate);
    return true;
  });
  for (const Link& link : alignment_.links | std::views::reverse) {
    if (link.run_pair != run_pair_ || announced != nullptr) break;
    std::erase_if(offered,
                  [&](NodeId in) { return candidate.identity(in) == candidate.identity(link.candidate); });
  }
  for (const NodeId node : wanted) {
    const auto similar = std::ranges::find_if(offered, [&](NodeId in) {
      const bool is_raw_integers =
          !reference.is_float(node) && candidate.origin(in) == kNone && candidate.parameter(in) == nullptr;
      return reference.numel(node) == candidate.numel(in) && (announced != nullptr || is_raw_integers) &&
             !run_pair().part;
    });
    if (similar == offered.end()) continue;
    add({node, *similar, 0, LinkRole::kInput, true});
    offered.erase(similar);
  }
}

// Takes the candidate's output that answers to this one out of `offered`.
NodeId LinkBuilder::announced_output(NodeId output, std::vector<NodeId>& offered) {
  const Program& candidate = pair_.candidate;
  const StepId counterpart = alignment_.matching.result_of(pair_.reference.origin(output));
  std::vector<StepId> related = {counterpart};
  if (counterpart == kNone && pair_.reference.origin(output) != kNone) {
    related = matched_ancestors(pair_, alignment_.matching, pair_.reference.origin(output));
  }
  std::erase(related, kNone);
  const auto is_free = [&](StepId id) { return alignment_.matching.reference_of(id) == kNone; };
  std::ranges::copy_if(reach(candidate, related, &Step::children, is_free), std::back_inserter(related),
                       is_free);

  std::vector<NodeId> choices;
  std::ranges::copy_if(offered, std::back_inserter(choices), [&](NodeId node) {
    const bool same_size = are_same_size(pair_, output, node, run_pair().part);
    if (counterpart != kNone && candidate.origin(node) == counterpart) return same_size;  // else a part of it
    return std::ranges::find(related, candidate.origin(node)) != related.end() ||
           (same_size && candidate.origin(node) == kNone);
  });
  if (choices.empty()) return kNone;
  const NodeId chosen = std::ranges::min(choices, {}, [&](NodeId node) {
    return std::pair(counterpart == kNone || candidate.origin(node) != counterpart,
                     pair_.dissimilarity(output, node));
  });
  std::erase(offered, chosen);
  return chosen;
}

void LinkBuilder::link_outputs() {
  StepId last = run_pair().candidate_entry;
  for (const StepId id : run_pair().run->steps) last = std::max(last, alignment_.matching.candidate_of(id));
  const Run* announced = candidate_run_at(last);
  std::vector<NodeId> offered;
  if (announced != nullptr && announced->module != 0 && run_pair().run->module != 0) {
    for (const NamedNode& output : announced->outputs) offered.push_back(output.node);
  }
  // The latest first, so that a hidden state does not claim the output that is computed from it.
  std::vector<NamedNode> outputs = run_pair().run->outputs;
  std::ranges::stable_sort(outputs, std::greater<>(), &NamedNode::node);
  std::set<SnapshotId> snapshots;
  for (const auto& [name, output] : outputs) {
    if (const NodeId node = announced_output(output, offered); node != kNone) {
      const auto arranged = run_pair().part ? arrange(pair_, output, node, run_pair().part)
                                            : arrange_or_last(pair_, output, node);
      if (arranged) add(*arranged, LinkRole::kOutput, !is_linked(output));
    } else if (!is_linked(output)) {
      link_by_value(output, tensors_downstream(output), INFINITY, LinkRole::kOutput);
    }
    snapshots.insert(pair_.reference.identity(output));
  }
  for (Link& link : alignment_.links | std::views::reverse) {
    if (link.run_pair != run_pair_) break;
    if (snapshots.contains(pair_.reference.identity(link.reference)) && link.primary &&
        link.role == LinkRole::kInside)
      link.role = LinkRole::kOutput;
  }
}

}  // namespace layerdiff
