// The candidate runs other steps than the reference, on the same values.
#include <algorithm>
#include <ranges>

#include "analyzer/explain/hypotheses.h"

namespace layerdiff {
namespace {

// Steps that are taken as one function.
struct Stretch {
  std::vector<NodeId> inputs, weights;
  NodeId result = kNone;

  Stretch(const Program& program, const Region& region, const std::vector<StepId>& steps) {
    for (const StepId id : steps) {
      for (const Operand& operand : program.steps[id].operands) {
        std::vector<NodeId>& nodes = operand.is_weight ? weights : inputs;
        if (!is_scalar_constant(program, operand.node) && std::ranges::count(nodes, operand.node) == 0 &&
            !std::ranges::binary_search(steps, program.origin(operand.node)))
          nodes.push_back(operand.node);
      }
    }
    if (steps.empty()) return;
    // As the step wrote it, so that a wrong view of it is not put down to the steps.
    const std::vector<NodeId>& outputs = program.steps[steps.back()].outputs;
    const auto used = std::ranges::find(outputs, program.identity(region.result),
                                        [&](NodeId output) { return program.snapshot_id(output); });
    result = used != outputs.end() ? *used : outputs[0];
  }
};

std::optional<Proof> left_out(Suspect& suspect, Side side, const Stretch& stretch) {
  for (const NodeId input : stretch.inputs | std::views::take(kMaxOperandsTried)) {
    const auto values = suspect.value(side, input);
    if (!values) continue;
    if (const auto proof = suspect.agrees_after(side, {.values = {{stretch.result, *values}}})) return proof;
  }
  return std::nullopt;
}

// Runs the candidate's steps on what the reference's read, and puts the result in their place.
std::optional<Proof> put_in_place(Suspect& suspect, const Stretch& wanted, const Stretch& offered) {
  const auto has_weight = [&](NodeId weight) {
    return std::ranges::any_of(offered.weights,
                               [&](NodeId other) { return suspect.pair.known_identical(weight, other); });
  };
  if (wanted.inputs.size() != offered.inputs.size() || wanted.inputs.size() > kMaxOperandsTried ||
      wanted.weights.size() != offered.weights.size() || !std::ranges::all_of(wanted.weights, has_weight))
    return std::nullopt;
  Changes inputs;
  for (size_t index = 0; index < wanted.inputs.size(); ++index) {
    const auto values = suspect.reference_value(wanted.inputs[index]);
    const auto is_equal = [&](NodeId node) {
      const auto own = suspect.candidate_value(node);
      return own && deviation(*values, *own) <= kSameResult;
    };
    if (!values) return std::nullopt;
    if (std::ranges::any_of(offered.inputs, is_equal)) continue;
    const Shape& shape = suspect.candidate.shape(offered.inputs[index]);
    // The candidate may take a part of the batch.
    inputs.values[offered.inputs[index]] =
        numel(shape) == numel(*values) ? reshaped(*values, shape) : *values;
  }
  auto result = suspect.candidate_value(offered.result, inputs);
  if (!result) return std::nullopt;
  const Shape& shape = suspect.reference.shape(wanted.result);
  if (squeezed(shape) == squeezed(result->shape)) result = reshaped(*result, shape);
  return suspect.reference_reproduces({.values = {{wanted.result, *result}}});
}

std::optional<Proof> exchanged(Suspect& suspect, const StepLists& steps) {
  const Stretch wanted(suspect.reference, suspect.regions.reference, steps.reference),
      offered(suspect.candidate, suspect.regions.candidate, steps.candidate);
  if (steps.reference.empty()) return left_out(suspect, Side::kCandidate, offered);
  if (steps.candidate.empty()) return left_out(suspect, Side::kReference, wanted);
  return put_in_place(suspect, wanted, offered);
}

// Long lists may as well be one function written in two ways, with a small mistake inside.
bool says_something(const Suspect& suspect, const StepLists& steps) {
  const auto& [wanted, offered] = steps;
  const auto is_one_function = [](const Program& program, const std::vector<StepId>& ids) {
    return std::ranges::all_of(ids, [&](StepId id) {
      return !program.steps[id].has_weights() &&
             program.numel(program.result(id)) == program.numel(program.result(ids[0]));
    });
  };
  const size_t limit = suspect.link.role == LinkRole::kAfterwards ? kShortPostProcessing : kShortRegion;
  return names_of(suspect.reference, wanted) != names_of(suspect.candidate, offered) &&
         (wanted.empty() || offered.empty() || std::max(wanted.size(), offered.size()) <= limit ||
          (std::min(wanted.size(), offered.size()) == 1 && is_one_function(suspect.reference, wanted) &&
           is_one_function(suspect.candidate, offered)));
}

StepLists unpaired_steps(const Suspect& suspect) {
  StepLists steps{suspect.reference_steps, suspect.candidate_steps};
  for (const auto& [id, other] : suspect.pairs) {
    const Step& step = suspect.reference.steps[id];
    if (step.is(Op::kHasModes) && step.schema->name != suspect.candidate.steps[other].schema->name) continue;
    std::erase(steps.reference, id);
    std::erase(steps.candidate, other);
    std::erase(steps.candidate, suspect.matching.bias_after(other));
  }
  return steps;
}

}  // namespace

std::optional<Explanation> different_steps(Suspect& suspect) {
  // With no step and no link behind it, the candidate's value came from code that the hook cannot see.
  const bool is_opaque = suspect.candidate_steps.empty() && suspect.regions.candidate.frontier.empty();
  if (is_opaque || suspect.said() == nullptr || suspect.wanted() == nullptr) return std::nullopt;
  const StepLists unpaired = unpaired_steps(suspect);
  const bool on_both_sides = !unpaired.reference.empty() && !unpaired.candidate.empty();
  std::vector<StepLists> tries;
  for (const StepId id : unpaired.reference | std::views::take(kMaxOperandsTried)) {
    for (const StepId other : unpaired.candidate | std::views::take(kMaxOperandsTried))
      tries.push_back({{id}, {other}});
  }
  tries.push_back(unpaired);
  if (on_both_sides || suspect.reference_steps.size() == suspect.candidate_steps.size() ||
      suspect.link.role == LinkRole::kAfterwards)
    tries.push_back({suspect.reference_steps, suspect.candidate_steps});
  const auto describe = [&](const StepLists& steps, std::optional<Proof> proof) {
    const mistake::OtherSteps other{names_of(suspect.reference, steps.reference),
                                    names_of(suspect.candidate, steps.candidate)};
    return Explanation{.cause = Cause::kOperator, .what = other, .proof = proof, .span = steps.reference};
  };
  for (const StepLists& steps : tries) {
    if (const auto proof = says_something(suspect, steps) ? exchanged(suspect, steps) : std::nullopt)
      return describe(steps, proof);
  }
  if (!suspect.pairs.empty() || !says_something(suspect, unpaired)) return std::nullopt;
  return describe(unpaired, std::nullopt);
}

}  // namespace layerdiff
