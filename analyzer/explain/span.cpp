// Mistakes that concern a stretch of steps and not one.
#include <algorithm>
#include <ranges>

#include "analyzer/explain/hypotheses.h"

namespace layerdiff {
namespace {

// The step, and the activations before it in the region.
std::vector<StepId> with_ancestors(const Suspect& suspect, StepId id) {
  const auto in_region = [&](StepId step) {
    return suspect.reference.steps[step].follows_layer &&
           std::ranges::binary_search(suspect.reference_steps, step);
  };
  std::vector<StepId> steps = reach(suspect.reference, {id}, &Step::parents, in_region);
  std::erase_if(steps, std::not_fn(in_region));
  steps.push_back(id);
  std::ranges::sort(steps);
  return steps;
}

// The step's result, with the values that enter the steps before it.
std::optional<std::pair<NodeId, Array>> bypass(Suspect& suspect, StepId id) {
  const NodeId result = suspect.reference.result(id);
  for (const Operand& operand : suspect.reference.steps[with_ancestors(suspect, id)[0]].operands) {
    if (suspect.reference.shape(operand.node) != suspect.reference.shape(result) ||
        !suspect.regions.reference.frontier.contains(operand.node)) {
      continue;
    }
    if (const auto input = suspect.reference_value(operand.node)) return std::pair(result, *input);
  }
  return std::nullopt;
}

std::vector<WeightName> unread_weights(Suspect& suspect, const std::vector<StepId>& steps) {
  std::vector<WeightName> names;
  for (const StepId id : steps) {
    const NodeId weight = main_weight(suspect.reference, suspect.reference.steps[id]);
    if (weight != kNone && count_readers(suspect, weight) == 0)
      names.push_back(weight_name(suspect.reference, id, weight));
  }
  return names;
}

}  // namespace

std::vector<StepId> unexplained_steps(Suspect& suspect) {
  std::vector<Moments> offered;
  for (const StepId id : suspect.candidate_steps | std::views::reverse | std::views::take(kMaxCompared)) {
    if (const auto values = suspect.candidate_value(suspect.candidate.result(id)))
      offered.push_back(moments(*values));
  }
  const Run& run = *suspect.run_pair.run;
  std::set<StepId> explained;
  std::vector<StepId> steps;
  for (const StepId id : suspect.reference_steps | std::views::reverse | std::views::take(kMaxCompared)) {
    const Step& step = suspect.reference.steps[id];
    if (explained.contains(id) || !step.follows_layer || id < run.steps.front()) continue;
    const auto values =
        offered.empty() || steps.empty() ? std::nullopt : suspect.reference_value(step.result());
    const Moments wanted = values ? moments(*values) : Moments();
    if (wanted.magnitude > 0 && std::ranges::any_of(offered, [&](const Moments& other) {
          return distance(wanted, other) <= kSameResult;
        })) {
      std::ranges::copy(with_ancestors(suspect, id), std::inserter(explained, explained.end()));
    } else {
      steps.insert(steps.begin(), id);
    }
  }
  return steps;
}

std::optional<Explanation> missing_span(Suspect& suspect) {
  const Program& reference = suspect.reference;
  size_t tried = 0;
  const StepId first = suspect.run_pair.run->steps.front();
  for (const StepId id : suspect.reference_steps | std::views::take(kMaxCompared)) {
    if (id < first || !reference.steps[id].follows_layer) continue;
    const std::vector<StepId> span = with_ancestors(suspect, id);
    const auto own = span.size() > 1 ? bypass(suspect, id) : std::nullopt;
    if (!own) continue;
    if (++tried > kMaxStepsTried) break;
    // The same line may be missing for the tokens in the cache as well, or for those alone.
    Changes cached;
    for (const StepId earlier : suspect.reference_steps) {
      const bool is_twin =
          reference.steps[earlier].run() < reference.steps[id].run() && is_same_line(reference, earlier, id);
      if (const auto skipped = is_twin ? bypass(suspect, earlier) : std::nullopt)
        cached.values.insert(*skipped);
    }
    Changes all = cached;
    all.values.insert(*own);
    auto proof = suspect.reference_reproduces(all);
    const bool only_cached = !proof && !cached.values.empty();
    if (only_cached) proof = suspect.reference_reproduces(cached);
    if (!proof) continue;
    const mistake::MissingSteps missing{names_of(reference, span), only_cached,
                                        unread_weights(suspect, span)};
    return Explanation{.cause = Cause::kOperator, .what = missing, .proof = proof, .span = span};
  }
  return std::nullopt;
}

}  // namespace layerdiff
