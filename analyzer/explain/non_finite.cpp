#include <fmt/format.h>

#include <algorithm>

#include "analyzer/explain/explanation.h"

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
std::optional<Birth> birth(const Program& program, const Region& region, bool (*is_bad)(double)) {
  for (const StepId id : region.steps) {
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

}  // namespace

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

  auto found = birth(program, region, [](double value) { return std::isinf(value); });
  const auto nan = birth(program, region, [](double value) { return std::isnan(value); });
  if (!found || (nan && nan->step < found->step)) found = nan;
  if (!found) return std::nullopt;
  const std::string name = short_name(program.steps[found->step]);
  Explanation explanation{.cause = "non-finite", .signature = name};
  (mine ? explanation.candidate_step : explanation.reference_step) = found->step;
  explanation.message =
      fmt::format("{} makes the first {} in {}, at {}", name, std::isnan(found->value) ? "NaN" : "Inf",
                  mine ? "your program" : "the reference", to_string(found->index));
  explanation.proof =
      fmt::format("its inputs hold none, and {} elements are then not finite on that side only",
                  tally.non_finite_mismatches);
  explanation.fix = "look there for a division by zero, an overflow, or 0 times infinity";
  return explanation;
}

}  // namespace layerdiff
