#include "analyzer/measure/recipe.h"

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

bool same_weights(const Pair& pair, const Matching& matching, StepId reference, DType precision) {
  const StepId candidate = matching.candidate_of(reference);
  const size_t separate_bias = matching.result_of(reference) != candidate ? 1 : 0;
  const Step &step = pair.reference.steps[reference], &other = pair.candidate.steps[candidate];
  return step.operands.size() == other.operands.size() + separate_bias &&
         std::ranges::all_of(step.operands, [&](const Operand& weight) {
           if (!weight.is_weight) return true;
           const auto [counterpart, is_transposed] =
               counterpart_weight(pair, matching, reference, weight, candidate);
           if (counterpart == nullptr) return false;
           if (pair.known_identical(weight.node, counterpart->node, is_transposed)) return true;
           if (!readable_values(pair.reference, weight.node) ||
               !readable_values(pair.candidate, counterpart->node))
             return false;
           const Array offered = weight_values(pair.candidate, counterpart->node, precision);
           return deviation(weight_values(pair.reference, weight.node, precision),
                            is_transposed ? transposed(offered) : offered) == 0;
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
      std::vector<std::string> items;
      items.reserve(value.items.size());
      for (const Value& item : value.items) items.push_back(to_string(item));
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
    if (same_name == offered.end() || is_inert_argument(name)) continue;
    Value mine = plain_value(pair.reference, step, index);
    Value theirs = plain_value(pair.candidate, other, same_name - offered.begin());
    if (!same_value(mine, theirs))
      differences.push_back({reference, candidate, index, std::move(mine), std::move(theirs)});
  }
  return differences;
}

std::pair<const Operand*, bool> counterpart_weight(const Pair& pair, const Matching& matching,
                                                   StepId reference, const Operand& weight,
                                                   StepId candidate) {
  const Step &step = pair.reference.steps[reference], &other = pair.candidate.steps[candidate];
  if (&weight == find_bias(step) && matching.result_of(reference) != matching.candidate_of(reference)) {
    const auto& operands = pair.candidate.steps[matching.result_of(reference)].operands;
    return {&operands[pair.candidate.origin(operands[0].node) == kNone ? 0 : 1], false};
  }
  if (step.kind->family != other.kind->family) return {nullptr, false};
  // linear(input, weight, bias) is addmm(self, mat1, mat2) and matmul(self, other).
  const auto part = [](const Step& reader, const Operand& operand) -> std::string_view {
    const std::string& name = reader.argument_name(operand);
    if (reader.kind->commutes) return operand.is_weight || reader.parents.size() < 2 ? "either" : "";
    if (reader.kind->family != "product") return name;
    if (&operand == find_bias(reader)) return "bias";
    return name == "mat2" || name == "other" ? "weight" : std::string_view(name);
  };
  const Operand* found = nullptr;
  for (const Operand& offered : other.operands) {
    if (part(other, offered) != part(step, weight) || offered.item != weight.item) continue;
    if (found == nullptr || offered.is_weight ||
        (!found->is_weight && pair.candidate.origin(offered.node) == kNone)) {
      found = &offered;
    }
  }
  const bool is_transposed =
      found != nullptr && step.kind->family == "product" && part(step, weight) == "weight" &&
      (step.argument_name(weight) == "weight") != (other.argument_name(*found) == "weight");
  return {found, is_transposed};
}

Array weight_values(const Program& program, NodeId weight, DType precision) {
  return read_widened_weight(program.store(), program.nodes[weight].tensor, precision);
}

Array transposed(const Array& matrix) {
  return matrix.shape.size() == 2 ? permuted(matrix, std::array<size_t, 2>{1, 0}) : matrix;
}

DType weight_precision(const Pair& pair, const Regions& regions) {
  DType coarsest = DType::kFloat32;
  const auto consider = [&](const Program& program, const Region& region) {
    for (const NodeId weight : region.weights) {
      if (epsilon(program.geometry(weight).dtype) > epsilon(coarsest))
        coarsest = program.geometry(weight).dtype;
    }
  };
  consider(pair.reference, regions.reference);
  consider(pair.candidate, regions.candidate);
  return coarsest;
}

bool same_recipe(const Pair& pair, const Matching& matching, const Regions& regions) {
  const std::vector<StepId> steps = regions.reference.computing_steps(pair.reference);
  std::vector<StepId> others = regions.candidate.computing_steps(pair.candidate);
  std::erase_if(others, [&](StepId other) { return is_separate_bias(matching, other); });
  const DType precision = weight_precision(pair, regions);
  return regions.frontiers_agree && steps.size() == others.size() &&
         std::ranges::all_of(steps, [&](StepId step) {
           const StepId other = matching.candidate_of(step);
           return std::ranges::binary_search(others, other) &&
                  pair.reference.steps[step].kind->family == pair.candidate.steps[other].kind->family &&
                  argument_differences(pair, step, other).empty() &&
                  same_weights(pair, matching, step, precision);
         });
}

}  // namespace layerdiff
