// The candidate has the right mask of zeros and ones, and gives it another meaning.
#include <algorithm>
#include <ranges>

#include "analyzer/explain/hypotheses.h"

namespace layerdiff {
namespace {

Array inverted(const Array& flags) {
  Array result = make_array(flags.dtype, flags.shape);
  std::ranges::transform(bytes_of(flags), result.data.get(),
                         [](std::byte flag) { return flag ^ std::byte{1}; });
  return result;
}

// The same number added to every score would change no softmax, so where it matters it is no mask.
bool is_uniform(const Array& values) {
  const Array numbers = to_doubles(values);
  return std::ranges::adjacent_find(doubles(numbers), std::not_equal_to<>()) == doubles(numbers).end();
}

std::optional<Explanation> reread(Suspect& suspect, StepId id, NodeId node, const Array& flags,
                                  bool is_added) {
  for (const bool hides_true : {true, false}) {
    const auto hidden = [&](double flag) { return (flag == 1) == hides_true ? -INFINITY : 0.0; };
    const auto proof =
        suspect.candidate_repaired({.values = {{node, is_added ? mapped(flags, hidden) : inverted(flags)}}});
    const mistake::MisreadMask mask{short_name(suspect.candidate.steps[id]), is_added, hides_true};
    if (proof) return at_step(Side::kCandidate, id, {Cause::kArgument, mask, proof});
    if (!is_added) break;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Explanation> misread_mask(Suspect& suspect) {
  const Program& candidate = suspect.candidate;
  for (const StepId id : suspect.candidate_steps | std::views::take(kMaxStepsTried)) {
    const Step& step = candidate.steps[id];
    for (const Operand& operand : step.operands) {
      const bool is_mask = step.has_role(operand.argument, Arg::kMask);
      const bool is_term = step.is(Op::kAdd) || (step.has_role(operand.argument, Arg::kSelf) &&
                                                 common_name(*step.schema, operand.argument) == "bias");
      const StepId origin = candidate.origin(operand.node);
      if ((!is_mask && !is_term) || !step.follows_layer ||
          (origin != kNone && candidate.steps[origin].follows_layer))
        continue;
      const auto flags = suspect.candidate_value(operand.node);
      if (!flags || !as_flags(*flags) || (is_term && is_uniform(*flags))) continue;
      if (auto explanation =
              reread(suspect, id, operand.node, *flags, is_term || flags->dtype != DType::kBool))
        return explanation;
    }
  }
  return std::nullopt;
}

}  // namespace layerdiff
