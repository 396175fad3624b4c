// Where one side writes out what the other does in one operator, no arguments can be held side by side.
#include <algorithm>
#include <ranges>

#include "analyzer/explain/hypotheses.h"
#include "analyzer/graph/arguments.h"
#include "analyzer/graph/foreign/runtime.h"

namespace layerdiff {
namespace {

std::vector<double> constants_in(const Program& program, const std::vector<StepId>& steps) {
  std::vector<double> constants;
  for (const StepId id : steps) {
    const Step& step = program.steps[id];
    for (size_t index = 0; index < step.op->arguments.size(); ++index) {
      const Value value = plain_value(program, step, index);
      const bool is_quantity = value.kind == ValueKind::kFloat || step.has_role(index, Arg::kOther);
      if (const auto number = as_number(value); number && is_quantity && std::isnormal(*number)) {
        constants.insert(constants.end(), {*number, 1 / *number});
      }
    }
  }
  std::ranges::sort(constants);
  constants.erase(std::ranges::unique(constants).begin(), constants.end());
  return constants;
}

// The values that a port might have given this argument by mistake.
std::vector<Value> alternatives(const Program& program, const Step& step, size_t index,
                                const std::vector<double>& constants) {
  const auto is = [&](Arg role) { return step.has_role(index, role); };
  const Value value = plain_value(program, step, index);
  std::vector<Value> values;
  if (is(Arg::kInert | Arg::kNeverGuessed)) return values;
  if (value.kind == ValueKind::kBool) values.push_back({ValueKind::kBool, 1 - value.integer});
  for (int64_t number = 0; const std::string_view word : words_for(*step.schema, index)) {
    const Value other = value.kind == ValueKind::kInt
                            ? Value{ValueKind::kInt, number++}
                            : Value{.kind = ValueKind::kString, .text = std::string(word)};
    if (other != value) values.push_back(other);
  }
  if (is(Arg::kDimension) && value.kind == ValueKind::kInt && !step.operands.empty()) {
    for (int64_t dim = 1; dim <= std::ssize(program.shape(step.operands[0].node)); ++dim) {
      values.push_back({ValueKind::kInt, -dim});
    }
  }
  if (value.kind == ValueKind::kFloat || is(Arg::kScale) || (is(Arg::kOther) && as_number(value))) {
    for (const double constant : constants) values.push_back({.kind = ValueKind::kFloat, .real = constant});
    if (is(Arg::kScale)) values.push_back({.kind = ValueKind::kFloat, .real = 1});
    // A norm's input at another scale acts much like no epsilon.
    if (is(Arg::kEpsilon) && std::ranges::count(constants, value.real) == 0)
      values.push_back({ValueKind::kFloat});
  }
  return values;
}

struct Fill {
  StepId step = kNone;  // that makes it, or reads it if an optimiser has made it in advance
  NodeId node = kNone;
  double value = 0;
};

// The tensors that hold one value, as a first state does.
std::vector<Fill> fills_on(Suspect& suspect, Side side) {
  const Program& program = suspect.program(side);
  std::vector<Fill> fills;
  const auto consider = [&](StepId id, NodeId node) {
    const bool is_new = std::ranges::count(fills, node, &Fill::node) == 0 && fills.size() < kMaxOperandsTried;
    const auto values =
        is_new && program.dtype(node) != DType::kBool ? suspect.value(side, node) : std::nullopt;
    if (!values || values->dtype != DType::kFloat64 || numel(*values) == 0) return;
    if (const auto [low, high] = std::ranges::minmax(doubles(*values)); low == high)
      fills.push_back({id, node, low});
  };
  for (const StepId id : suspect.steps(side)) {
    const Step& step = program.steps[id];
    if (step.operands.empty() && !step.is(Op::kUninitialised)) consider(id, step.result());
    for (const Operand& operand :
         foreign::is_optimised(program.trace) ? step.operands : std::vector<Operand>()) {
      if (program.writes(operand.node).empty() && program.shape(operand.node).size() > 1 &&
          !step.has_role(operand.argument, Arg::kLearned | Arg::kRightFactor))
        consider(id, operand.node);
    }
  }
  return fills;
}

}  // namespace

std::optional<Explanation> other_fill(Suspect& suspect) {
  const auto offered = fills_on(suspect, Side::kCandidate);
  // A recurrent layer starts from zeros, if need be without a step for that.
  std::set<double> wanted{0};
  if (!offered.empty()) {
    for (const Fill& fill : fills_on(suspect, Side::kReference)) wanted.insert(fill.value);
  }
  const auto spelled = [](double value) {
    return to_string(Value{.kind = ValueKind::kFloat, .real = value});
  };
  for (const auto& [id, node, got] : offered) {
    for (const double value : wanted) {
      const Array refilled =
          mapped(make_zeros(DType::kFloat64, suspect.candidate.shape(node)), [&](double) { return value; });
      const auto proof =
          value == got ? std::nullopt : suspect.candidate_repaired({.values = {{node, refilled}}});
      const mistake::Setting fill{"", short_name(suspect.candidate.steps[id]), spelled(value), spelled(got)};
      if (proof) return Explanation{Cause::kArgument, mistake::Arguments{{fill}}, proof, kNone, id};
    }
  }
  return std::nullopt;
}

std::optional<Explanation> guessed_argument(Suspect& suspect) {
  size_t guesses = 0;
  for (const Side side : kSides) {
    const bool on_reference = side == Side::kReference;
    const Program& program = suspect.program(side);
    const auto constants = on_reference ? constants_in(suspect.candidate, suspect.candidate_steps)
                                        : constants_in(suspect.reference, suspect.reference_steps);
    if (suspect.reference_steps.empty() || suspect.candidate_steps.empty()) break;
    for (const StepId id : suspect.steps(side)) {
      const Step& step = program.steps[id];
      for (size_t index = 0; index < step.op->arguments.size(); ++index) {
        for (const Value& guess : alternatives(program, step, index, constants)) {
          if (++guesses > kMaxGuesses) return std::nullopt;
          const auto proof = suspect.agrees_after(side, {.arguments = {{{id, index}, guess}}});
          if (!proof) continue;
          const Value actual = plain_value(program, step, index);
          const auto setting =
              setting_of(step, index, on_reference ? actual : guess, on_reference ? guess : actual);
          return at_step(side, id, {Cause::kArgument, mistake::Arguments{{setting}}, proof});
        }
      }
    }
  }
  return std::nullopt;
}

}  // namespace layerdiff
