#include <fmt/format.h>

#include <algorithm>

#include "analyzer/explain/explanation.h"
#include "common/one_of.h"

namespace layerdiff {
namespace {

struct Birth {
  StepId step = kNone;
  Shape index;
  double value = 0;
};

std::optional<Birth> first_where(const Program& program, NodeId node, bool (*is_bad)(double)) {
  const auto stored = readable_values(program, node);
  if (!stored || !is_inexact(stored->dtype)) return std::nullopt;
  const Array values = to_doubles(*stored);
  const auto found = std::ranges::find_if(doubles(values), is_bad);
  if (found == doubles(values).end()) return std::nullopt;
  return Birth{kNone, index_of(found - doubles(values).begin(), values.shape), *found};
}

// The first step that computes a NaN from no NaN, or an infinity from finite values. Filling in -inf is
// neither.
std::optional<Birth> birth(const Program& program, const std::vector<StepId>& steps, bool (*is_bad)(double)) {
  for (const StepId id : steps) {
    const Step& step = program.steps[id];
    const auto is_tainted = [&](const Operand& operand) {
      return first_where(program, operand.node, is_bad).has_value();
    };
    const auto is_given = [&](const Value& value) { return is_bad(value.real); };
    auto found = first_where(program, step.outputs[0], is_bad);
    if (!found || std::ranges::any_of(step.operands, is_tainted) ||
        std::ranges::any_of(step.op->arguments, is_given))
      continue;
    found->step = id;
    return found;
  }
  return std::nullopt;
}

std::optional<Birth> birth(const Program& program, const std::vector<StepId>& steps) {
  const auto inf = birth(program, steps, [](double value) { return std::isinf(value); });
  const auto nan = birth(program, steps, [](double value) { return std::isnan(value); });
  return !inf || (nan && nan->step < inf->step) ? nan : inf;
}

std::string describe(const Program& program, const Birth& found, bool mine) {
  return fmt::format("{} makes the first {} in {}, at {}", short_name(program.steps[found.step]),
                     std::isnan(found.value) ? "NaN" : "Inf", mine ? "your program" : "the reference",
                     to_string(found.index));
}

}  // namespace

Explanation with_non_finite_sequel(Suspect& suspect, Explanation explanation) {
  const Program& candidate = suspect.candidate;
  const StepId origin = candidate.origin(suspect.trial.link.candidate);
  if (origin == kNone || !is_one_of(explanation.cause, {"argument", "operator"}) ||
      suspect.trial.recorded() == nullptr)
    return explanation;
  const auto is_in_same_stretch = [&](StepId id) {
    return !candidate.steps[id].has_weights() &&
           candidate.steps[id].scope().run == candidate.steps[origin].scope().run;
  };
  std::vector<StepId> next = reach(candidate, {origin}, &Step::children, is_in_same_stretch);
  std::erase_if(next, std::not_fn(is_in_same_stretch));
  std::ranges::sort(next);
  const auto found = birth(candidate, next);
  const StepId counterpart = found ? suspect.trial.alignment.matching.reference_of(found->step) : kNone;
  if (!found || counterpart == kNone ||
      first_where(suspect.reference, suspect.reference.steps[counterpart].outputs[0],
                  [](double value) { return !std::isfinite(value); })) {
    return explanation;
  }
  explanation.cause = "non-finite";
  explanation.message = describe(candidate, *found, true) + ", because " + explanation.message;
  return explanation;
}

std::optional<Explanation> non_finite(Suspect& suspect) {
  Trial& trial = suspect.trial;
  const auto reference = readable_values(suspect.reference, trial.link.reference);
  if (!reference || trial.recorded() == nullptr || !comparable(*reference, *trial.recorded()))
    return std::nullopt;
  const Tally tally = measure(*reference, *trial.recorded()).tally;
  if (tally.non_finite_mismatches == 0) return std::nullopt;
  const bool mine = tally.candidate_nan + tally.candidate_inf >= tally.reference_nan + tally.reference_inf;
  const Program& program = mine ? suspect.candidate : suspect.reference;
  const Region& region = mine ? trial.regions.candidate : trial.regions.reference;

  const auto found = birth(program, region.steps);
  if (!found) return std::nullopt;
  const std::string name = short_name(program.steps[found->step]);
  Explanation explanation{.cause = "non-finite", .signature = name};
  (mine ? explanation.candidate_step : explanation.reference_step) = found->step;
  explanation.message = describe(program, *found, mine);
  explanation.proof =
      fmt::format("its inputs hold none, and {} elements are then not finite on that side only",
                  tally.non_finite_mismatches);
  explanation.fix = "look there for a division by zero, an overflow, or 0 times infinity";
  return explanation;
}

}  // namespace layerdiff
