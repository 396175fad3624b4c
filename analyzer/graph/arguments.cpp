#include "analyzer/graph/arguments.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

namespace layerdiff {
namespace {

bool is_unset(const Value& value) {
  return value.kind == ValueKind::kNone || (value.kind == ValueKind::kList && value.items.empty());
}

// [1,1] as 1, where one number means the same.
Value shortened(const Step& step, const NormalArgument& argument) {
  const std::vector<Value>& items = argument.value.items;
  const bool may_be_one =
      !argument.index || step.has_role(*argument.index, Arg::kPerDimension | Arg::kDimension);
  const bool is_uniform = !items.empty() && std::ranges::count(items, items[0]) == std::ssize(items);
  return may_be_one && is_uniform && !step.is(Op::kPads) ? items[0] : argument.value;
}

// Counted from the end, which a missing batch dimension does not change.
Value from_the_end(Value dimension, const Step& step) {
  const Value* input = step.argument(Arg::kSelf);
  if (dimension.kind == ValueKind::kInt && dimension.integer >= 0 && input != nullptr)
    dimension.integer -= std::ssize(input->tensor.geometry.shape);
  for (Value& item : dimension.items) item = from_the_end(item, step);
  std::ranges::sort(dimension.items, {}, &Value::integer);
  return dimension;
}

bool means_the_same(const Step& step, const NormalArgument& wanted, const Step& other,
                    const NormalArgument& got) {
  // A spelling that lacks a switch or an offset has it off.
  const auto is_off = [](const NormalArgument& it) { return is_unset(it.value) || as_number(it.value) == 0; };
  const bool is_dimension = wanted.index ? step.has_role(*wanted.index, Arg::kDimension)
                                         : got.index && other.has_role(*got.index, Arg::kDimension);
  if (is_unset(wanted.value) && is_unset(got.value)) return true;
  if (is_dimension)
    return is_same_value(wanted.value, got.value) ||
           is_same_value(from_the_end(wanted.value, step), from_the_end(got.value, other));
  return is_same_value(wanted.value, got.value) ||
         ((!wanted.index || !got.index) && is_off(wanted) && is_off(got));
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

bool is_same_value(const Value& a, const Value& b) {
  const auto x = as_number(a), y = as_number(b);
  if (x && y) return a.kind == ValueKind::kInt && b.kind == ValueKind::kInt ? a == b : float(*x) == float(*y);
  if (a.kind != ValueKind::kList || b.kind != ValueKind::kList) {
    return a.kind == b.kind && (a.kind == ValueKind::kTensor || a == b);
  }
  return std::ranges::equal(a.items, b.items, is_same_value);
}

bool holds_tensor(const Value& value) {
  return value.kind == ValueKind::kTensor || std::ranges::any_of(value.items, holds_tensor);
}

std::string to_string(const Schema& schema, const OperatorKind& kind, size_t argument, const Value& value) {
  if (value.kind != ValueKind::kInt || value.integer < 0) return to_string(value);
  if (const auto dtype = dtype_from_code(value.integer); dtype && kind.has_role(argument, Arg::kDType))
    return std::string(info(*dtype).name);
  const auto words = words_for(schema, argument);
  return value.integer < std::ssize(words) ? fmt::format("\"{}\"", words[value.integer]) : to_string(value);
}

std::vector<NormalArgument> normal_arguments(const Program& program, const Step& step) {
  std::vector<NormalArgument> arguments;
  for (size_t index = 0; index < step.op->arguments.size(); ++index) {
    const SchemaArgument& formal = step.schema->arguments[index];
    if (step.has_role(index, Arg::kInert) ||
        (formal.written && !step.has_role(index, Arg::kSelf) && index + 1 == step.op->arguments.size()))
      continue;  // the last is where out= puts the result
    const auto operand = std::ranges::find(step.operands, index, &Operand::argument);
    const bool is_matrix = step.is(Op::kProduct) && step.has_role(index, Arg::kRightFactor) &&
                           operand != step.operands.end() && operand->is_weight;
    arguments.push_back({std::string(is_matrix ? "weight" : common_name(*step.schema, index)),
                         plain_value(program, step, index), "", index});
  }
  for (auto& [name, value] : defaults_of(*step.schema, *step.op)) {
    const auto own = std::ranges::find(arguments, name, &NormalArgument::name);
    if (own == arguments.end()) {
      arguments.push_back({name, value});
    } else if (own->value.kind == ValueKind::kBool && value.kind == ValueKind::kInt) {
      own->value.kind = ValueKind::kInt;
    } else if (own->value.kind == ValueKind::kString && value.kind == ValueKind::kList) {
      *own = {name, value};  // which this spelling cannot be given
    } else if (is_unset(own->value)) {
      own->value = value;
    }
  }
  for (NormalArgument& argument : arguments) {
    argument.value = shortened(step, argument);
    argument.text = argument.index ? to_string(*step.schema, *step.kind, *argument.index, argument.value)
                                   : to_string(argument.value);
  }
  return arguments;
}

std::vector<ArgumentPair> paired_arguments(const Program& reference, const Step& step,
                                           const Program& candidate, const Step& other) {
  const auto absent = [](const NormalArgument& like) {
    return NormalArgument{like.name, {}, to_string(Value())};
  };
  std::vector<ArgumentPair> pairs;
  for (const NormalArgument& wanted : normal_arguments(reference, step))
    pairs.push_back({wanted, absent(wanted)});
  for (const NormalArgument& got : normal_arguments(candidate, other)) {
    const auto known =
        std::ranges::find(pairs, got.name, [](const ArgumentPair& pair) { return pair.reference.name; });
    (known != pairs.end() ? *known : pairs.emplace_back(absent(got))).candidate = got;
  }
  for (auto& [wanted, got, differs] : pairs) differs = !means_the_same(step, wanted, other, got);
  // 2 * x is x * 2.
  if (step.is(Op::kCommutes) && pairs.size() > 1 && pairs[0].differs && pairs[1].differs &&
      holds_tensor(pairs[0].reference.value) != holds_tensor(pairs[0].candidate.value)) {
    std::swap(pairs[0].candidate, pairs[1].candidate);
    for (auto& [wanted, got, differs] : std::span(pairs).first(2)) {
      got.name = wanted.name;
      differs = !means_the_same(step, wanted, other, got);
    }
  }
  return pairs;
}

}  // namespace layerdiff
