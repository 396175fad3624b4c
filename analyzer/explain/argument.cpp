#include <algorithm>

#include "analyzer/explain/hypotheses.h"
#include "analyzer/judge/recipe.h"

namespace layerdiff {
namespace {

bool holds_tensor(const Value& value) {
  return value.kind == ValueKind::kTensor || std::ranges::any_of(value.items, holds_tensor);
}

Changes with_arguments(const std::vector<ArgumentDifference>& differences) {
  Changes changes;
  for (const auto& difference : differences)
    changes.arguments[{difference.reference_step, difference.argument}] = difference.candidate;
  return changes;
}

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
  if (is(Arg::kApproximation))
    values.push_back(
        {.kind = ValueKind::kString, .text = kApproximations[value.text == kApproximations[0] ? 1 : 0]});
  if (is(Arg::kDimension) && value.kind == ValueKind::kInt && !step.operands.empty()) {
    for (int64_t dim = 1; dim <= std::ssize(program.shape(step.operands[0].node)); ++dim) {
      values.push_back({ValueKind::kInt, -dim});
    }
  }
  if (value.kind == ValueKind::kFloat || is(Arg::kScale) || (is(Arg::kOther) && as_number(value))) {
    for (const double constant : constants) values.push_back({.kind = ValueKind::kFloat, .real = constant});
    if (is(Arg::kScale)) values.push_back({.kind = ValueKind::kFloat, .real = 1});
    if (is(Arg::kEpsilon)) values.push_back({ValueKind::kFloat});
  }
  return values;
}

}  // namespace

mistake::Setting setting_of(const Step& step, size_t argument, const Value& reference,
                            const Value& candidate) {
  const auto spelled = [](const Value& value) {
    return value.kind == ValueKind::kNone ? std::nullopt : std::optional(to_string(value));
  };
  const bool is_constant = step.has_role(argument, Arg::kOther | Arg::kSelf);
  return {is_constant ? "" : step.schema->arguments[argument].name, is_constant ? short_name(step) : "",
          spelled(reference), spelled(candidate)};
}

std::optional<Explanation> wrong_argument(Suspect& suspect) {
  std::vector<ArgumentDifference> differences;
  for (const auto& [step, other] : paired_steps(suspect)) {
    std::ranges::copy_if(
        argument_differences(suspect.pair, step, other), std::back_inserter(differences),
        [](const auto& found) { return !holds_tensor(found.reference) && !holds_tensor(found.candidate); });
  }
  auto proof = differences.empty() ? std::nullopt : suspect.reference_reproduces(with_arguments(differences));
  if (!proof) return std::nullopt;
  // An argument that moves no value is no part of the finding.
  for (size_t index = differences.size(); index-- > 0 && differences.size() > 1;) {
    std::vector<ArgumentDifference> fewer = differences;
    fewer.erase(fewer.begin() + static_cast<ptrdiff_t>(index));
    if (const auto still = suspect.reference_reproduces(with_arguments(fewer)))
      std::tie(differences, proof) = std::pair(fewer, still);
  }
  const ArgumentDifference& first = differences[0];
  mistake::Arguments arguments;
  for (const auto& [step, other, argument, wanted, got] : differences)
    arguments.settings.push_back(setting_of(suspect.reference.steps[step], argument, wanted, got));
  return Explanation{Cause::kArgument, arguments, proof, first.reference_step, first.candidate_step};
}

// Where one side writes out what the other does in one operator, no arguments can be held side by side.
std::optional<Explanation> guessed_argument(Suspect& suspect) {
  size_t guesses = 0;
  for (const bool on_reference : {true, false}) {
    const Program& program = on_reference ? suspect.reference : suspect.candidate;
    const auto constants = on_reference ? constants_in(suspect.candidate, suspect.candidate_steps)
                                        : constants_in(suspect.reference, suspect.reference_steps);
    if (suspect.reference_steps.empty() || suspect.candidate_steps.empty()) break;
    for (const StepId id : on_reference ? suspect.reference_steps : suspect.candidate_steps) {
      const Step& step = program.steps[id];
      for (size_t index = 0; index < step.op->arguments.size(); ++index) {
        for (const Value& guess : alternatives(program, step, index, constants)) {
          if (++guesses > kMaxGuesses) return std::nullopt;
          const Changes changes{.arguments = {{{id, index}, guess}}};
          const auto proof =
              on_reference ? suspect.reference_reproduces(changes) : suspect.candidate_repaired(changes);
          if (!proof) continue;
          const Value actual = plain_value(program, step, index);
          const auto setting =
              setting_of(step, index, on_reference ? actual : guess, on_reference ? guess : actual);
          Explanation explanation{Cause::kArgument, mistake::Arguments{{setting}}, proof};
          (on_reference ? explanation.reference_step : explanation.candidate_step) = id;
          return explanation;
        }
      }
    }
  }
  return std::nullopt;
}

}  // namespace layerdiff
