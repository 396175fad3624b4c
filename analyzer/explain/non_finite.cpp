#include <algorithm>

#include "analyzer/explain/hypotheses.h"
#include "analyzer/graph/foreign/runtime.h"

namespace layerdiff {
namespace {

struct Birth {
  StepId step = kNone;
  Shape index;
  double value = 0;
};

std::optional<Birth> first_where(const Program& program, NodeId node, bool (*is_bad)(double)) {
  if (!program.is_float(node) || !program.has_values(node) ||
      program.store().known_finite(program.tensor(node)))
    return std::nullopt;
  const auto stored = readable_values(program, node);
  if (!stored) return std::nullopt;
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
    auto found = first_where(program, step.result(), is_bad);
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

mistake::NonFinite describe(const Program& program, const Birth& found, Side side, int64_t count = 0) {
  return {short_name(program.steps[found.step]), side, std::isnan(found.value), found.index, count};
}

}  // namespace

Explanation with_non_finite_sequel(Suspect& suspect, Explanation explanation) {
  const Program& candidate = suspect.candidate;
  const StepId origin = candidate.origin(suspect.link.candidate);
  if (origin == kNone || (explanation.cause != Cause::kArgument && explanation.cause != Cause::kOperator) ||
      suspect.recorded() == nullptr)
    return explanation;
  const auto is_in_same_stretch = [&](StepId id) {
    return !candidate.steps[id].has_weights() && candidate.steps[id].run() == candidate.steps[origin].run();
  };
  std::vector<StepId> next = reach(candidate, {origin}, &Step::children, is_in_same_stretch);
  std::erase_if(next, std::not_fn(is_in_same_stretch));
  std::ranges::sort(next);
  const auto found = birth(candidate, next);
  const StepId counterpart = found ? suspect.matching.reference_of(found->step) : kNone;
  if (!found || counterpart == kNone ||
      first_where(suspect.reference, suspect.reference.result(counterpart),
                  [](double value) { return !std::isfinite(value); })) {
    return explanation;
  }
  explanation.cause = Cause::kNonFinite;
  explanation.sequel = describe(candidate, *found, Side::kCandidate);
  return explanation;
}

std::optional<Explanation> non_finite(Suspect& suspect) {
  const auto reference = readable_values(suspect.reference, suspect.link.reference);
  if (!reference || suspect.recorded() == nullptr || !comparable(*reference, *suspect.recorded()))
    return std::nullopt;
  const Tally tally = measure(*reference, *suspect.recorded()).tally;
  if (tally.non_finite_mismatches == 0) return std::nullopt;
  const bool in_candidate =
      tally.candidate_nan + tally.candidate_inf >= tally.reference_nan + tally.reference_inf;
  const Program& program = in_candidate ? suspect.candidate : suspect.reference;
  const Region& region = in_candidate ? suspect.regions.candidate : suspect.regions.reference;

  auto found = birth(program, region.steps);
  if (!found) return std::nullopt;
  const DType dtype = program.dtype(program.result(found->step));
  // A runtime may compute a node in float32, and cast its result to the model's float16.
  if (const StepId node = program.origin(program.result(found->step));
      node != kNone && foreign::is_optimised(program.trace))
    found->step = node;
  const Side side = in_candidate ? Side::kCandidate : Side::kReference;
  mistake::NonFinite first = describe(program, *found, side, tally.non_finite_mismatches);
  const bool is_narrower = in_candidate && epsilon(dtype) > epsilon(reference->dtype);
  const auto proof = is_narrower && suspect.wanted() != nullptr && suspect.said() != nullptr &&
                             deviation(*suspect.wanted(), *suspect.said()) <= suspect.allowance()
                         ? std::optional(Proof())
                         : std::nullopt;
  if (proof) first.wider = reference->dtype;
  return at_step(side, found->step, {Cause::kNonFinite, first, proof});
}

}  // namespace layerdiff
