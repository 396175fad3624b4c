// Half of a difference explains nothing, so some links are explained together with those after them.
#include <algorithm>

#include "analyzer/explain/hypotheses.h"

namespace layerdiff {
namespace {

// The suspect's link, and the nearest that depend on it in its call, up to the first that `ends` the search.
// Empty if none does.
LinkSet links_up_to(const Suspect& suspect, const LinkFilter& ends) {
  LinkSet found{suspect.index};
  for (auto next = found.begin(); next != found.end() && std::distance(found.begin(), next) < kMaxLinksJoined;
       ++next) {
    if (*next != suspect.index && ends(*next)) return {found.begin(), std::next(next)};
    for (const size_t later : suspect.assessment.dependents(*next)) {
      if (later > *next && suspect.links[later].run_pair == suspect.link.run_pair) found.insert(later);
    }
  }
  return {};
}

JointExplanation across(const Suspect& suspect, const LinkSet& links,
                        const std::function<Explanation(Suspect&)>& hypothesis) {
  const size_t last = *links.rbegin();
  const auto is_passed = [&](size_t index) {
    return links.contains(index) ||
           (suspect.links[index].misshapen && suspect.links[index].run_pair == suspect.link.run_pair);
  };
  Suspect wider(suspect.assessment, last, suspect.assessment.regions(last, is_passed));
  Explanation explanation = hypothesis(wider);
  explanation.steps = {wider.regions.reference.steps, wider.regions.candidate.steps};
  return {explanation, links};
}

// Another shape that the next step takes back, as a convolution does its padding.
std::optional<JointExplanation> with_shape_taken_back(const Suspect& suspect) {
  const LinkRole role = suspect.link.role;
  if (!suspect.link.misshapen ||
      (role != LinkRole::kInside && (role != LinkRole::kInput || is_bare_input(suspect))))
    return std::nullopt;
  const LinkSet next = links_up_to(suspect, [&](size_t index) { return !suspect.links[index].misshapen; });
  if (next.empty()) return std::nullopt;
  const JointExplanation near = across(suspect, next, first_that_fits);
  // That step could not be checked, so a batch norm that was folded into it seems to be missing.
  const LinkSet further = links_up_to(suspect, [&](size_t index) {
    return !next.contains(index) && suspect.assessment.judgement(index).status == Status::kDiffers;
  });
  if (near.explanation.proof || further.empty()) return near;
  const JointExplanation far = across(suspect, further, first_that_fits);
  return far.explanation.proof ? far : near;
}

std::optional<JointExplanation> with_next_layer(Suspect& suspect) {
  const auto layers = regauged_layers(suspect);
  if (!layers) return std::nullopt;
  const auto is_last = [&](size_t index) {
    return suspect.links[index].primary &&
           suspect.reference.origin(suspect.links[index].reference) >= layers->last;
  };
  const LinkSet links = is_last(suspect.index) ? LinkSet{suspect.index} : links_up_to(suspect, is_last);
  if (links.empty()) return std::nullopt;
  return across(suspect, links, [&](Suspect& wider) {
    if (const auto weights = wrong_weights_among(wider, layers->weights)) return *weights;
    Explanation other = first_that_fits(wider);
    // With the units in another order, their weights are bound to differ.
    if (other.cause == Cause::kWeights) other.proof.reset();
    return other;
  });
}

}  // namespace

JointExplanation explain(Suspect& suspect) {
  if (auto joint = with_next_layer(suspect)) return *joint;
  const auto joint = with_shape_taken_back(suspect);
  if (joint && joint->explanation.proof) return *joint;
  Explanation explanation = first_that_fits(suspect);
  if (joint) {
    explanation.steps = joint->explanation.steps;
    if (std::holds_alternative<mistake::LoneStep>(explanation.what)) explanation.proof.reset();
  }
  if (explanation.module == 0 && !explanation.at_input) explanation.module = part_of_composite(suspect);
  return {explanation};
}

}  // namespace layerdiff
