#include <ranges>

#include "analyzer/align/links.h"

namespace layerdiff {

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
  const Run* announced = candidate.run_of(run_pair().candidate_entry);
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

}  // namespace layerdiff
