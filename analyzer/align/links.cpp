#include "analyzer/align/links.h"

#include <cmath>
#include <ranges>

#include "analyzer/align/arrangement.h"
#include "analyzer/align/neighbourhood.h"
#include "analyzer/align/results.h"
#include "analyzer/align/runs.h"

namespace layerdiff {
namespace {

// A link made by value is only a proposal: the judge drops it if it was a coincidence.
constexpr double kAlike = 0.03;
constexpr double kSameInput = 1e-4;

// For these, another order of dimensions is another computation.
bool is_spatial(const Step& step) {
  return is_one_of(step.kind->family, {"convolution", "batch_norm", "max_pool", "avg_pool", "upsample"});
}

}  // namespace

bool is_fed_back(const Program& program, NodeId input) {
  const StepId origin = program.origin(input);
  if (origin == kNone) return false;
  const auto in_run = [&](StepId step) { return program.steps[step].scope().run != kNoRun; };
  return in_run(origin) ||
         std::ranges::any_of(reach(program, {origin}, &Step::parents, std::not_fn(in_run)), in_run);
}

LinkBuilder::LinkBuilder(Pair& pair, Alignment& alignment) : pair_(pair), alignment_(alignment) {
  for (const Call& call : pair.reference.calls) calls_by_run_.emplace(call.run, &call);
}

Link& LinkBuilder::add(Link link) {
  link.run_pair = run_pair_;
  const Geometry &a = pair_.reference.geometry(link.reference), &b = pair_.candidate.geometry(link.candidate);
  link.misshapen = a.numel() != b.numel() || is_complex(a.dtype) != is_complex(b.dtype) ||
                   (sides_exchanged_ && a.shape.size() == b.shape.size() && a.shape != b.shape);
  const auto [entry, is_new] = known_.try_emplace({link.reference, link.candidate}, alignment_.links.size());
  if (is_new) alignment_.links.push_back(link);
  linked_.insert(pair_.reference.snapshot_id(pair_.reference.source(link.reference)));
  return alignment_.links[entry->second];
}

bool LinkBuilder::is_input(NodeId node) const {
  return inputs_.contains(pair_.reference.snapshot_id(pair_.reference.source(node)));
}

const Run* LinkBuilder::candidate_run_at(StepId step) const {
  const auto run = pair_.candidate.runs.find(pair_.candidate.steps[step].scope().run);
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

void LinkBuilder::add_run(size_t index, const std::vector<StepId>& post_processing) {
  run_pair_ = index;
  sides_exchanged_ = false;
  inputs_.clear();
  for (const NamedNode& input : run_pair().run->inputs) {
    if (is_fed_back(pair_.reference, input.node)) continue;
    inputs_.insert(pair_.reference.snapshot_id(pair_.reference.source(input.node)));
  }
  for (const StepId id : run_pair().run->steps) link_step(id, LinkRole::kInside);
  link_inputs();
  for (const StepId id : post_processing) link_step(id, LinkRole::kAfterwards);
  link_module_outputs();
  if (is_cut_short()) return;  // its last tensor is no output, and would pass for a missing step
  link_outputs();
  for (const Link& link : final_results(pair_, alignment_.matching, run_pair())) add(link);
}

void LinkBuilder::link_step(StepId id, LinkRole role) {
  const StepId counterpart = alignment_.matching.candidate_of(id);
  if (counterpart == kNone) return;
  const Step &step = pair_.reference.steps[id], &other = pair_.candidate.steps[counterpart];
  const bool same_family = step.kind->family == other.kind->family;
  const bool allow_part = step.kind->family != "convolution" && step.has_weights();
  const auto arranged = [&](NodeId reference, NodeId candidate) {
    const Shape &a = pair_.reference.geometry(reference).shape,
                &b = pair_.candidate.geometry(candidate).shape;
    const bool spatial = is_spatial(step) && same_family;
    sides_exchanged_ |= spatial && a.size() == b.size() && a != b && numel(a) == numel(b);
    return spatial || sides_exchanged_ ? Arranged{reference, candidate}
                                       : arrange(pair_, reference, candidate, allow_part);
  };

  for (const auto& [wanted, offered] : corresponding_operands(pair_, alignment_.matching, id, counterpart)) {
    const bool input = role == LinkRole::kInside && is_input(wanted->node);
    const auto [reference, candidate] = arranged(wanted->node, offered->node);
    add({reference, candidate, 0, input ? LinkRole::kInput : role, false, id, counterpart});
  }
  const Step& last = pair_.candidate.steps[alignment_.matching.result_of(id)];
  const size_t shared =
      step.schema->name == other.schema->name ? std::min(step.outputs.size(), last.outputs.size()) : 1;
  for (size_t i = 0; i < shared; ++i) {
    const auto [reference, candidate] = arranged(step.outputs[i], last.outputs[i]);
    add({reference, candidate, 0, role, true});
  }
}

bool LinkBuilder::link_by_value(NodeId wanted, const std::vector<NodeId>& offered, double within,
                                LinkRole role) {
  std::optional<Arranged> best;
  for (const NodeId node : offered) {
    const double unlike = pair_.dissimilarity(wanted, node);
    if (std::isinf(unlike) || unlike > 2 * within) continue;
    const Arranged arranged = arrange(pair_, wanted, node, false);
    const double off = pair_.deviation(arranged.reference, arranged.candidate);
    if (off < within || (!best && std::isinf(within))) std::tie(best, within) = std::pair(arranged, off);
  }
  if (best) add({best->reference, best->candidate, 0, role, true}).role = role;
  return best.has_value();
}

// What the candidate computes from the counterparts of this tensor's nearest matched ancestors, with its
// views.
std::vector<NodeId> LinkBuilder::tensors_downstream(NodeId wanted) const {
  const Program& candidate = pair_.candidate;
  const StepId origin = pair_.reference.origin(wanted);
  if (origin == kNone) return {};
  std::vector<StepId> steps = matched_ancestors(pair_, alignment_.matching, origin);
  const auto is_free = [&](StepId id) {
    return alignment_.matching.reference_of(id) == kNone && admits(candidate, run_pair(), id);
  };
  std::ranges::copy_if(reach(candidate, steps, &Step::children, is_free), std::back_inserter(steps), is_free);
  std::vector<NodeId> tensors;
  for (const StepId id : steps) {
    for (const NodeId output : candidate.steps[id].outputs) {
      std::ranges::copy(candidate.nodes_on(candidate.snapshot_id(output)), std::back_inserter(tensors));
    }
  }
  return tensors;
}

// What the candidate's matched steps read, directly or not, that no matched step computed. Latest first.
std::vector<NodeId> LinkBuilder::tensors_entering() const {
  const Program& candidate = pair_.candidate;
  const auto is_free = [&](StepId id) { return alignment_.matching.reference_of(id) == kNone; };
  std::set<NodeId, std::greater<>> tensors;
  for (const StepId id : run_pair().run->steps) {
    const StepId counterpart = alignment_.matching.candidate_of(id);
    if (counterpart == kNone) continue;
    std::vector<StepId> steps = reach(candidate, {counterpart}, &Step::parents, is_free);
    std::erase_if(steps, std::not_fn(is_free));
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
  const auto same_source = [](const Program& program, NodeId a, NodeId b) {
    return program.snapshot_id(program.source(a)) == program.snapshot_id(program.source(b));
  };
  for (size_t index = alignment_.links.size(); index-- > 0;) {
    const Link link = alignment_.links[index];
    if (link.run_pair != run_pair_) break;
    if (link.role != LinkRole::kInput) continue;
    const auto mine =
        std::ranges::find_if(wanted, [&](NodeId in) { return same_source(reference, in, link.reference); });
    const auto theirs =
        std::ranges::find_if(offered, [&](NodeId in) { return same_source(candidate, in, link.candidate); });
    if (announced != nullptr && mine != wanted.end() && theirs != offered.end() &&
        reference.numel(*mine) == candidate.numel(*theirs)) {
      add({*mine, *theirs, 0, LinkRole::kInput, true}).primary = true;
      wanted.erase(mine);
    }
    std::erase_if(offered, [&](NodeId in) { return same_source(candidate, in, link.candidate); });
  }
  std::erase_if(wanted, [&](NodeId node) {
    if (is_linked(node) && announced == nullptr) return true;
    if (!link_by_value(node, offered, kSameInput, LinkRole::kInput)) return is_linked(node);
    std::erase(offered, alignment_.links.back().candidate);
    return true;
  });
  for (const NodeId node : wanted) {
    const auto similar = std::ranges::find_if(offered, [&](NodeId in) {
      const bool is_raw_integers = !is_inexact(reference.geometry(node).dtype) &&
                                   candidate.origin(in) == kNone && candidate.parameter(in) == nullptr;
      return reference.numel(node) == candidate.numel(in) && (announced != nullptr || is_raw_integers);
    });
    if (similar == offered.end()) continue;
    add({node, *similar, 0, LinkRole::kInput, true});
    offered.erase(similar);
  }
}

void LinkBuilder::link_module_outputs() {
  const auto [first, last] = calls_by_run_.equal_range(run_pair().run->number);
  for (const auto& [run, call] : std::ranges::subrange(first, last)) {
    for (const NamedNode& output : call->outputs) {
      if (!is_linked(output.node))
        link_by_value(output.node, tensors_downstream(output.node), kAlike, LinkRole::kInside);
    }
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
    const bool same_size = pair_.reference.numel(output) == candidate.numel(node);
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
      const auto [reference, candidate] = arrange(pair_, output, node, true);
      add({reference, candidate, 0, LinkRole::kOutput, !is_linked(output)});
    } else if (!is_linked(output)) {
      link_by_value(output, tensors_downstream(output), INFINITY, LinkRole::kOutput);
    }
    snapshots.insert(pair_.reference.snapshot_id(pair_.reference.source(output)));
  }
  for (Link& link : alignment_.links | std::views::reverse) {
    if (link.run_pair != run_pair_) break;
    const bool is_output =
        snapshots.contains(pair_.reference.snapshot_id(pair_.reference.source(link.reference)));
    if (is_output && link.primary && link.role == LinkRole::kInside) link.role = LinkRole::kOutput;
  }
}

}  // namespace layerdiff
