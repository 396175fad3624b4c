#include "analyzer/explain/joint.h"

#include <algorithm>
#include <ranges>

namespace layerdiff {
namespace {

// A link, and the nearest that depend on it in its call, up to the first that `ends` the search.
// Empty if none does.
LinkSet links_up_to(const Assessment& assessment, size_t first, const LinkFilter& ends) {
  LinkSet found{first};
  for (auto next = found.begin(); next != found.end() && std::distance(found.begin(), next) < kMaxLinksJoined;
       ++next) {
    if (*next != first && ends(*next)) return {found.begin(), std::next(next)};
    for (const size_t later : assessment.dependents(*next)) {
      if (later > *next && assessment.links[later].run_pair == assessment.links[first].run_pair)
        found.insert(later);
    }
  }
  return {};
}

std::optional<std::pair<Side, Changes>> remedy_of(const Suspect& suspect, const Explanation& explanation) {
  if (!explanation.proof || explanation.proof->kind == Proof::kObserved || explanation.at_input ||
      !suspect.last_proved)
    return std::nullopt;
  return holds_for_any_input(suspect, *suspect.last_proved) ? suspect.last_proved : std::nullopt;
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
  return {explanation, links, remedy_of(wider, explanation)};
}

// Another shape that the next step takes back, as a convolution does its padding.
std::optional<JointExplanation> with_shape_taken_back(const Suspect& suspect) {
  const LinkRole role = suspect.link.role;
  if (!suspect.link.misshapen ||
      (role != LinkRole::kInside && (role != LinkRole::kInput || is_bare_input(suspect))))
    return std::nullopt;
  const LinkSet next = links_up_to(suspect.assessment, suspect.index,
                                   [&](size_t index) { return !suspect.links[index].misshapen; });
  if (next.empty()) return std::nullopt;
  JointExplanation near = across(suspect, next, first_that_fits);
  // That step could not be checked, so a batch norm that was folded into it seems to be missing.
  const LinkSet further = links_up_to(suspect.assessment, suspect.index, [&](size_t index) {
    return !next.contains(index) && suspect.assessment.judgement(index).status == Status::kDiffers;
  });
  if (near.explanation.proof || further.empty()) return near;
  const JointExplanation far = across(suspect, further, first_that_fits);
  return far.explanation.proof ? far : near;
}

// Queries, keys and values that are cut otherwise can be compared only once attention has put them together.
std::optional<JointExplanation> with_attention(const Suspect& suspect) {
  const Program& reference = suspect.reference;
  const StepId start = reference.origin(suspect.link.reference);
  if (start == kNone) return std::nullopt;
  const auto is_layer = [&](StepId id) { return reference.steps[id].has_weights(); };
  const auto attends = [&](StepId id) { return reference.steps[id].is(Op::kAttention | Op::kSoftmax); };
  std::vector<StepId> later = reach(reference, {start}, &Step::children, std::not_fn(is_layer));
  const auto attention = std::ranges::any_of(suspect.reference_steps, attends)
                             ? later.begin()
                             : std::ranges::find_if(later, attends);
  const auto layer = std::find_if(attention, later.end(), is_layer);
  if (layer == later.end()) return std::nullopt;
  LinkSet links;
  size_t tried = 0;
  // The layer after attention may still have its rows in another order, until they are viewed as the
  // reference does.
  for (size_t index = suspect.index; index < suspect.links.size() && tried < kMaxWidenings; ++index) {
    const StepId origin = reference.origin(suspect.links[index].reference);
    if (suspect.links[index].run_pair != suspect.link.run_pair || origin > *layer) break;
    if (std::ranges::count(later, origin) > 0 ||
        suspect.assessment.judgement(index).status != Status::kAgrees)
      links.insert(index);
    if (origin != *layer) continue;
    ++tried;
    JointExplanation joint = across(
        suspect, links, [](Suspect& wider) { return other_attention_split(wider).value_or(Explanation()); });
    if (joint.explanation.proof) return joint;
  }
  return std::nullopt;
}

std::optional<JointExplanation> with_next_layer(Suspect& suspect) {
  const auto layers = regauged_layers(suspect);
  if (!layers) return std::nullopt;
  const auto is_last = [&](size_t index) {
    return suspect.links[index].primary &&
           suspect.reference.origin(suspect.links[index].reference) >= layers->last;
  };
  const LinkSet links = is_last(suspect.index) ? LinkSet{suspect.index}
                                               : links_up_to(suspect.assessment, suspect.index, is_last);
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

std::optional<bool> mends_both(const Assessment& assessment, size_t mended, size_t other,
                               const std::pair<Side, Changes>& remedy) {
  size_t last = std::max(mended, other);
  LinkSet passed =
      links_up_to(assessment, std::min(mended, other), [&](size_t index) { return index == last; });
  if (passed.empty()) return std::nullopt;
  // The rewrite may heal only a step or two later, as a shift in the scores does at their softmax.
  for (size_t tried = 0; tried < kMaxWidenings; ++tried) {
    Trial wider(assessment, last,
                assessment.regions(last, [&](size_t index) { return passed.contains(index); }));
    // A small mistake of its own must not pass for the rounding of a large one.
    if (const auto proof = wider.agrees_after(remedy.first, remedy.second))
      return !wider.has_discontinuity() &&
             proof->residual <= kHealedFraction * assessment.judgement(other).excess;
    const LinkSet next = assessment.dependents(last);
    if (next.size() != 1 || assessment.links[*next.begin()].run_pair != wider.link.run_pair) break;
    passed.insert(last = *next.begin());
  }
  return false;
}

JointExplanation explain(Suspect& suspect) {
  if (auto joint = with_next_layer(suspect)) return *joint;
  if (const auto sliced = proved_in_slices(suspect)) return {*sliced};
  const auto joint = with_shape_taken_back(suspect);
  if (joint && joint->explanation.proof) return *joint;
  Explanation explanation = first_that_fits(suspect);
  if (const auto attention =
          explanation.proof && explanation.cause != Cause::kLayout ? std::nullopt : with_attention(suspect))
    return *attention;
  if (joint) {
    explanation.steps = joint->explanation.steps;
    if (std::holds_alternative<mistake::LoneStep>(explanation.what)) explanation.proof.reset();
  }
  if (explanation.module == 0 && !explanation.at_input) explanation.module = part_of_composite(suspect);
  return {explanation, {}, remedy_of(suspect, explanation)};
}

}  // namespace layerdiff
