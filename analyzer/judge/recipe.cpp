#include "analyzer/judge/recipe.h"

#include <algorithm>
#include <array>

namespace layerdiff {
namespace {

bool same_share(Pair& pair, StepId reference, const Share& share) {
  const auto are_equal = [&](const auto& both) {
    return both && pair.equal_weights(both->first, both->second);
  };
  const bool any_bias = pair.reference.steps[reference].operand(Arg::kBias) != nullptr ||
                        pair.candidate.steps[share.candidate].operand(Arg::kBias) != nullptr;
  return are_equal(shared_weights(pair, reference, share)) &&
         (!any_bias || are_equal(shared_biases(pair, reference, share)));
}

}  // namespace

bool same_weights(Pair& pair, const Matching& matching, StepId reference, StepId candidate) {
  if (const auto shares = matching.shares_of(reference); !shares.empty())
    return std::ranges::all_of(shares,
                               [&](const Share& share) { return same_share(pair, reference, share); });
  const size_t separate_bias = matching.bias_after(candidate) != kNone ? 1 : 0;
  const Step &step = pair.reference.steps[reference], &other = pair.candidate.steps[candidate];
  return step.operands.size() == other.operands.size() + separate_bias &&
         std::ranges::all_of(step.operands, [&](const Operand& weight) {
           if (!weight.is_weight) return true;
           const auto [counterpart, is_transposed] =
               counterpart_weight(pair, matching, reference, weight, candidate);
           return counterpart != nullptr && pair.equal_weights(weight.node, counterpart->node, is_transposed);
         });
}

bool same_arguments(const Pair& pair, StepId reference, StepId candidate) {
  const Step &step = pair.reference.steps[reference], &other = pair.candidate.steps[candidate];
  const auto& offered = other.schema->arguments;
  for (size_t index = 0; index < step.schema->arguments.size(); ++index) {
    const auto same_name =
        std::ranges::find(offered, step.schema->arguments[index].name, &SchemaArgument::name);
    if (same_name != offered.end() && !step.has_role(index, Arg::kInert) &&
        !is_same_value(plain_value(pair.reference, step, index),
                       plain_value(pair.candidate, other, same_name - offered.begin())))
      return false;
  }
  return true;
}

std::pair<const Operand*, bool> counterpart_weight(const Pair& pair, const Matching& matching,
                                                   StepId reference, const Operand& weight,
                                                   StepId candidate) {
  const Step &step = pair.reference.steps[reference], &other = pair.candidate.steps[candidate];
  if (&weight == step.operand(Arg::kBias) && matching.bias_after(candidate) != kNone) {
    const auto& operands = pair.candidate.steps[matching.bias_after(candidate)].operands;
    return {&*std::ranges::min_element(operands, {},
                                       [&](const Operand& in) { return !pair.candidate.is_stored(in.node); }),
            false};
  }
  if (!is_same_kind(step, other)) return {nullptr, false};
  const auto wanted = matrix_of(pair.reference, step), offered = matrix_of(pair.candidate, other);
  if (wanted && offered && wanted->node == weight.node)
    return {&*std::ranges::find(other.operands, offered->node, &Operand::node),
            wanted->feature_dim != offered->feature_dim};
  // linear(input, weight, bias) is addmm(self, mat1, mat2) and matmul(self, other).
  const auto part = [](const Step& reader, const Operand& operand) -> std::string_view {
    const auto is = [&](Arg role) { return reader.has_role(operand.argument, role); };
    if (reader.is(Op::kCommutes)) return operand.is_weight || reader.parents.size() < 2 ? "either" : "";
    if (is(Arg::kBias)) return "bias";
    const bool is_weight = is(Arg::kWeight) || (reader.is(Op::kLookup) && is(Arg::kSelf)) ||
                           (reader.is(Op::kProduct) && is(Arg::kRightFactor));
    return is_weight ? "weight" : std::string_view(reader.argument_name(operand));
  };
  const Operand* found = nullptr;
  for (const Operand& operand : other.operands) {
    if (part(other, operand) != part(step, weight) || operand.item != weight.item) continue;
    if (found == nullptr || operand.is_weight ||
        (!found->is_weight && pair.candidate.origin(operand.node) == kNone)) {
      found = &operand;
    }
  }
  const bool is_transposed =
      found != nullptr && step.is(Op::kProduct) && part(step, weight) == "weight" &&
      step.has_role(weight.argument, Arg::kWeight) != other.has_role(found->argument, Arg::kWeight);
  return {found, is_transposed};
}

Array transposed(const Array& matrix) {
  return matrix.shape.size() == 2 ? permuted(matrix, std::array<size_t, 2>{1, 0}) : matrix;
}

DType weight_precision(const Pair& pair, const Regions& regions) {
  DType coarsest = DType::kFloat32;
  const auto consider = [&](const Program& program, const Region& region) {
    for (const NodeId weight : region.weights) {
      if (epsilon(program.dtype(weight)) > epsilon(coarsest)) coarsest = program.dtype(weight);
    }
  };
  consider(pair.reference, regions.reference);
  consider(pair.candidate, regions.candidate);
  return coarsest;
}

bool same_recipe(Pair& pair, const Matching& matching, const Regions& regions) {
  const std::vector<StepId> steps = regions.reference.computing_steps(pair.reference);
  std::vector<StepId> others = regions.candidate.computing_steps(pair.candidate);
  std::erase_if(others, [&](StepId other) { return matching.is_separate_bias(other); });
  return regions.frontiers_agree && steps.size() == others.size() &&
         std::ranges::all_of(steps, [&](StepId step) {
           const auto other =
               std::ranges::find_if(others, [&](StepId id) { return matching.are_counterparts(step, id); });
           return other != others.end() &&
                  is_same_kind(pair.reference.steps[step], pair.candidate.steps[*other]) &&
                  same_arguments(pair, step, *other) && same_weights(pair, matching, step, *other);
         });
}

}  // namespace layerdiff
