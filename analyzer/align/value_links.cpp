#include <cmath>
#include <ranges>

#include "analyzer/align/links.h"
#include "analyzer/contract/generation.h"
#include "analyzer/tensor/relation.h"

namespace layerdiff {
namespace {

// Soon after it was written, and within the call.
bool is_overwritten(const Program& program, NodeId node, StepId writer, StepId end) {
  const auto first = program.steps.begin() + writer + 1;
  return std::any_of(first, first + std::min<StepId>(end - writer - 1, kSearchLimit), [&](const Step& step) {
    return program.snapshot(step.result()).storage == program.snapshot(node).storage &&
           may_overlap(program.geometry(step.result()), program.geometry(node));
  });
}

}  // namespace

bool LinkBuilder::link_by_value(NodeId wanted, const std::vector<NodeId>& offered, double within,
                                LinkRole role) {
  std::optional<Arranged> best;
  for (const NodeId node : offered) {
    const auto part = part_for(pair_, run_pair(), wanted, node);
    if (!are_same_size(pair_, wanted, node, part) ||
        (!part && !std::isinf(within) && pair_.dissimilarity(wanted, node) > 2 * within)) {
      continue;
    }
    const auto arranged = arrange(pair_, wanted, node, part);
    if (!arranged) continue;
    const double off = pair_.deviation(arranged->reference, arranged->candidate);
    if (off < within || (!best && std::isinf(within))) std::tie(best, within) = std::pair(arranged, off);
  }
  if (best) add(*best, role, true).role = role;
  return best.has_value();
}

// The same values may lie in a larger tensor or a smaller one, in any layout.
Link* LinkBuilder::link_by_view(NodeId wanted, std::vector<NodeId> offered) {
  const Program& candidate = pair_.candidate;
  const DType dtype = pair_.reference.dtype(wanted);
  const auto is_real = [](DType type) { return is_inexact(type) && !is_complex(type); };
  std::erase_if(offered,
                [&](NodeId node) { return !is_real(candidate.dtype(node)) || candidate.numel(node) < 2; });
  const auto values =
      offered.empty() || !is_real(dtype) ? std::nullopt : readable_values(pair_.reference, wanted);
  if (!values || numel(*values) < 2) return nullptr;
  const Array numbers = to_doubles(*values);
  const auto count = static_cast<double>(numel(numbers));
  const double size = std::sqrt(moments(numbers).squares / count);
  std::ranges::stable_sort(offered, {}, [&](NodeId node) {
    return std::abs(std::log(static_cast<double>(candidate.numel(node)) / count));
  });
  for (const NodeId node : offered | std::views::take(kViewsTried)) {
    Tensor tensor = candidate.tensor(node);
    const double rounding = kSameElementEpsilons * std::max(epsilon(dtype), epsilon(tensor.geometry.dtype));
    const auto other = readable_values(candidate, node);
    const auto view = other ? find_view(doubles(numbers), doubles(to_doubles(*other)), tensor.geometry,
                                        size * std::max(kSameElement, rounding))
                            : std::nullopt;
    if (!view) continue;
    tensor.geometry = *view;
    return &add({wanted, candidate.view(tensor)}, LinkRole::kInside, true);
  }
  return nullptr;
}

// The counterparts of this tensor's nearest matched ancestors, and the unmatched steps that follow them.
std::vector<StepId> LinkBuilder::steps_downstream(NodeId wanted) const {
  const Program& candidate = pair_.candidate;
  const StepId origin = pair_.reference.origin(wanted);
  if (origin == kNone) return {};
  std::vector<StepId> steps = matched_ancestors(pair_, alignment_.matching, origin);
  std::erase_if(steps, [&](StepId id) { return id < run_pair().begin; });
  const auto is_free = [&](StepId id) {
    return alignment_.matching.reference_of(id) == kNone && admits(candidate, run_pair(), id);
  };
  std::ranges::copy_if(reach(candidate, steps, &Step::children, is_free), std::back_inserter(steps), is_free);
  return steps;
}

// What those steps compute, with its views, and what fused code makes of that.
std::vector<NodeId> LinkBuilder::tensors_downstream(NodeId wanted) const {
  const Program& candidate = pair_.candidate;
  std::vector<NodeId> tensors;
  for (const StepId id : steps_downstream(wanted)) {
    for (const NodeId output : candidate.steps[id].outputs) {
      std::ranges::copy(candidate.nodes_on(candidate.snapshot_id(output)), std::back_inserter(tensors));
    }
    for (const StepId child : candidate.steps[id].children) {
      if (!candidate.steps[child].follows_unseen_code) continue;
      for (const Operand& operand : candidate.steps[child].operands) {
        if (!operand.is_weight) tensors.push_back(operand.node);
      }
    }
  }
  return tensors;
}

// What this call's activations are combined with that comes from no layer, such as rotary tables.
std::vector<NodeId> LinkBuilder::tables_read() const {
  const Program& candidate = pair_.candidate;
  std::vector<NodeId> tables;
  for (StepId id = run_pair().candidate_entry; id < run_pair().end && tables.size() < kSearchLimit; ++id) {
    const Step& step = candidate.steps[id];
    if (!step.follows_layer || !admits(candidate, run_pair(), id)) continue;
    for (const Operand& operand : step.operands) {
      const StepId origin = candidate.origin(operand.node);
      const bool is_table = origin == kNone || !(candidate.steps[origin].follows_layer ||
                                                 candidate.steps[origin].is(Op::kCopies));
      if (is_table && !operand.is_weight && std::ranges::count(tables, operand.node) == 0)
        tables.push_back(operand.node);
    }
  }
  return tables;
}

// One operator of the reference is many layers of the candidate, and is matched to the last product among
// them.
void LinkBuilder::link_written_out(StepId id, LinkRole role) {
  const Program& candidate = pair_.candidate;
  const StepId last = alignment_.matching.candidate_of(id);
  const auto is_before_next = [&](StepId step) {
    return admits(candidate, run_pair(), step) && !candidate.steps[step].is(Op::kProduct);
  };
  std::vector<NodeId> offered{candidate.result(last)};
  for (const StepId step : reach(candidate, {last}, &Step::children, is_before_next)) {
    if (is_before_next(step)) offered.push_back(candidate.result(step));
  }
  link_by_value(pair_.reference.result(id), offered, INFINITY, role);
}

// The candidate may divide a product's input by a factor, and give that back to its result.
bool LinkBuilder::link_after_scaling_back(StepId id, LinkRole role) {
  const Program& candidate = pair_.candidate;
  const Step& product = candidate.steps[alignment_.matching.candidate_of(id)];
  const auto is_one_free = [&](const std::vector<StepId>& steps, Op kind) {
    return steps.size() == 1 && candidate.steps[steps[0]].is(kind) &&
           alignment_.matching.reference_of(steps[0]) == kNone;
  };
  if (!product.is(Op::kProduct) || !is_one_free(product.parents, Op::kDivide) ||
      !is_one_free(product.children, Op::kMultiply))
    return false;
  const std::vector<Operand>& divided = candidate.steps[product.parents[0]].operands;
  bool has_factor = divided.size() == 1;  // a number, which may since have been multiplied by others
  const auto reads_factor = [&](StepId step) {
    return std::ranges::any_of(candidate.steps[step].operands, [&](const Operand& in) {
      return candidate.identity(in.node) == candidate.identity(divided.back().node);
    });
  };
  std::vector<NodeId> offered;
  for (const Step* last = &product; is_one_free(last->children, Op::kMultiply | Op::kAdd);) {
    has_factor = has_factor || reads_factor(last->children[0]);
    last = &candidate.steps[last->children[0]];
    has_factor = has_factor || std::ranges::any_of(last->parents, reads_factor);
    offered.push_back(last->result());
  }
  return has_factor && link_by_value(pair_.reference.result(id), offered, INFINITY, role);
}

// One side spells out a recurrent layer or cell. The two steps read one weight, and give different things.
void LinkBuilder::link_recurrence(StepId id, LinkRole role) {
  const Program &reference = pair_.reference, &candidate = pair_.candidate;
  const Step& step = reference.steps[id];
  const StepId first = alignment_.matching.candidate_of(id);
  const NodeId input = step.operands[0].node, read = candidate.steps[first].operands[0].node;
  if (squeezed(reference.shape(input)) == squeezed(candidate.shape(read)) && !reference.is_stored(input))
    add({.reference = input,
         .candidate = read,
         .role = role,
         .reference_reader = id,
         .candidate_reader = first});
  if (!step.is(Op::kRecurrent)) return;

  const auto is_free = [&](StepId other) {
    return alignment_.matching.reference_of(other) == kNone && admits(candidate, run_pair(), other);
  };
  const auto is_inside = [&](StepId other) {
    return is_free(other) && (!candidate.steps[other].has_weights() || candidate.steps[other].is(Op::kAdd));
  };
  // Of what follows without another layer, the state is what the next one reads.
  std::vector<NodeId> offered;
  for (const StepId other : reach(candidate, {first}, &Step::children, is_inside)) {
    const auto is_layer = [&](StepId child) {
      return candidate.steps[child].has_weights() && !candidate.steps[child].is(Op::kAdd);
    };
    if (is_inside(other) && std::ranges::any_of(candidate.steps[other].children, is_layer))
      offered.push_back(candidate.result(other));
  }
  const bool goes_on = std::ranges::any_of(
      step.children, [&](StepId child) { return reference.steps[child].is(Op::kRecurrent); });
  if (goes_on && reference.shape(step.result()).size() <= 2)
    link_by_value(step.result(), offered, INFINITY, role);
}

void LinkBuilder::link_module_outputs() {
  const Program& reference = pair_.reference;
  std::optional<std::vector<NodeId>> tables;
  const auto [first, last] = calls_by_run_.equal_range(run_pair().run->number);
  std::set<NodeId> tried;
  for (const auto& [run, call] : std::ranges::subrange(first, last)) {
    for (const auto& [name, output] : call->outputs) {
      const StepId origin = reference.origin(output);
      const bool is_in_cache = call->module == run_pair().run->module && is_nested(name);
      if (is_in_cache || is_linked(output) || origin == kNone || !tried.insert(output).second) continue;
      if (const NodeId rows = viewed_rows(pair_, alignment_.matching, run_pair(), origin); rows != kNone) {
        if (const auto arranged = arrange(pair_, output, rows, run_pair().part))
          add(*arranged, LinkRole::kInside, true);
      } else if (!link_by_value(output, tensors_downstream(output), kAlikeValues, LinkRole::kInside) &&
                 !reference.steps[origin].follows_layer && !run_pair().part) {
        if (!tables) tables = tables_read();
        link_by_view(output, *tables);
      }
    }
  }
}

// Without a link on a cache, the region of each decode step would reach back through all the steps before.
void LinkBuilder::link_state() {
  const Program &reference = pair_.reference, &candidate = pair_.candidate;
  const auto outlives_call = [&](NodeId node) {
    const StepId origin = candidate.origin(node);
    if (origin < run_pair().candidate_entry || origin >= run_pair().end) return false;
    const Step& step = candidate.steps[origin];
    const auto reads_it = [&](const Operand& operand) {
      return candidate.snapshot_id(operand.node) == candidate.snapshot_id(node);
    };
    if (is_overwritten(candidate, node, origin, run_pair().end)) return false;
    return step.is(Op::kCopies) || candidate.snapshot(node).patched ||
           (!step.children.empty() && step.children.back() >= run_pair().end &&
            std::ranges::any_of(candidate.steps[step.children.back()].operands, reads_it));
  };
  for (const StepId id : run_pair().run->steps) {
    const Step& step = reference.steps[id];
    const bool is_state = std::ranges::any_of(
        step.children, [&](StepId child) { return reference.steps[child].run() > run_pair().run->number; });
    const auto linked = is_state ? linked_.find(pair_.reference.identity(step.result())) : linked_.end();
    if (!is_state || !step.follows_layer || (linked != linked_.end() && linked->second)) continue;
    std::vector<NodeId> offered;
    std::vector<StepId> readers = steps_downstream(step.result());
    for (const StepId child : step.children) readers.push_back(alignment_.matching.candidate_of(child));
    for (const StepId reader : readers) {
      if (reader == kNone) continue;
      for (const Operand& operand : candidate.steps[reader].operands) {
        if (outlives_call(operand.node) && std::ranges::count(offered, operand.node) == 0)
          offered.push_back(operand.node);
      }
    }
    if (Link* link = link_by_view(step.result(), offered)) link->is_state = true;
  }
}

}  // namespace layerdiff
