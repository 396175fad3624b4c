#include "analyzer/judge/recipe.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace layerdiff {
namespace {

bool same_value(const Value& a, const Value& b) {
  const auto x = as_number(a), y = as_number(b);
  if (x && y) return a.kind == ValueKind::kInt && b.kind == ValueKind::kInt ? a == b : float(*x) == float(*y);
  if (a.kind != ValueKind::kList || b.kind != ValueKind::kList) {
    return a.kind == b.kind && (a.kind == ValueKind::kTensor || a == b);
  }
  return std::ranges::equal(a.items, b.items, same_value);
}

bool same_share(Pair& pair, StepId reference, const Share& share) {
  const auto are_equal = [&](const auto& both) {
    return both && pair.equal_weights(both->first, both->second);
  };
  const bool any_bias = pair.reference.steps[reference].operand(Arg::kBias) != nullptr ||
                        pair.candidate.steps[share.candidate].operand(Arg::kBias) != nullptr;
  return are_equal(shared_weights(pair, reference, share)) &&
         (!any_bias || are_equal(shared_biases(pair, reference, share)));
}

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

}  // namespace

Value plain_value(const Program& program, const Step& step, size_t argument) {
  const Value& value = step.op->arguments[argument];
  const auto operand = std::ranges::find(step.operands, argument, &Operand::argument);
  if (value.kind != ValueKind::kTensor || operand == step.operands.end() || operand->is_weight ||
      !is_scalar_constant(program, operand->node) || is_complex(value.tensor.geometry.dtype)) {
    return value;
  }
  const auto stored = readable_values(program, operand->node);
  if (!stored) return value;
  const double number = doubles(to_doubles(*stored))[0];
  if (is_inexact(stored->dtype) || std::abs(number) > 0x1p53)
    return {.kind = ValueKind::kFloat, .real = number};
  return {.kind = ValueKind::kInt, .integer = static_cast<int64_t>(number)};
}

std::optional<double> as_number(const Value& value) {
  if (value.kind == ValueKind::kFloat) return value.real;
  if (value.kind == ValueKind::kInt || value.kind == ValueKind::kBool)
    return static_cast<double>(value.integer);
  return std::nullopt;
}

std::string to_string(const Value& value) {
  switch (value.kind) {
    case ValueKind::kNone:
      return "none";
    case ValueKind::kBool:
      return value.integer != 0 ? "true" : "false";
    case ValueKind::kInt:
      return std::to_string(value.integer);
    case ValueKind::kFloat:
      return fmt::format("{:.7g}", value.real);
    case ValueKind::kComplex:
      return fmt::format("{:.7g}{:+.7g}i", value.real, value.imaginary);
    case ValueKind::kTensor:
      return fmt::format("{}{}", info(value.tensor.geometry.dtype).name,
                         to_string(value.tensor.geometry.shape));
    case ValueKind::kList: {
      Names items(value.items.size());
      std::ranges::transform(value.items, items.begin(), [](const Value& item) { return to_string(item); });
      return fmt::format("[{}]", fmt::join(items, ","));
    }
    default:
      return '"' + value.text + '"';
  }
}

std::vector<ArgumentDifference> argument_differences(const Pair& pair, StepId reference, StepId candidate) {
  const Step &step = pair.reference.steps[reference], &other = pair.candidate.steps[candidate];
  std::vector<ArgumentDifference> differences;
  for (size_t index = 0; index < step.schema->arguments.size(); ++index) {
    const std::string& name = step.schema->arguments[index].name;
    const auto& offered = other.schema->arguments;
    const auto same_name = std::ranges::find(offered, name, &SchemaArgument::name);
    if (same_name == offered.end() || step.has_role(index, Arg::kInert)) continue;
    Value wanted = plain_value(pair.reference, step, index);
    Value got = plain_value(pair.candidate, other, same_name - offered.begin());
    if (!same_value(wanted, got))
      differences.push_back({reference, candidate, index, std::move(wanted), std::move(got)});
  }
  return differences;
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
                  argument_differences(pair, step, *other).empty() &&
                  same_weights(pair, matching, step, *other);
         });
}

}  // namespace layerdiff
