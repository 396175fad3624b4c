#include "analyzer/judge/assessment.h"

#include <algorithm>

namespace layerdiff {

Assessment::Assessment(const Bench& bench, Progress progress)
    : Bench(bench),
      progress_(std::move(progress)),
      finder_(pair, alignment),
      judgements_(links.size()),
      dependents_(links.size()),
      has_unmatched_steps_(links.size()) {
  std::vector<std::pair<Tensor, Tensor>> tensors;
  tensors.reserve(links.size());
  for (const Link& link : links)
    tensors.emplace_back(reference.tensor(link.reference), candidate.tensor(link.candidate));
  const auto measured = pair.meter.measure_all(tensors);
  for (size_t index = 0; index < links.size(); ++index) {
    if (progress_) progress_(index, 2 * links.size());
    const auto& own = measured[index];
    metrics_.push_back(own && !links[index].misshapen ? std::optional(own->metrics) : std::nullopt);
    if (links[index].misshapen) {
      first_misshapen_.try_emplace(links[index].run_pair, index);
    } else if (!metrics_.back()) {
      ignored_.insert(index);
    }
  }
}

Judgement Assessment::judge_link(size_t link, const LinkSet& ignored, SharedResults* shared) {
  Trial trial(*this, link, finder_.around(link, ignored), shared);
  const std::optional<Metrics>& own = metrics_[link];
  Evidence evidence{own ? &*own : nullptr};
  for (const size_t earlier : trial.regions.frontier_links()) {
    const std::optional<Metrics>& inherited = metrics_[earlier];
    evidence.inherited = std::max<double>(evidence.inherited, inherited ? inherited->deviation : INFINITY);
    evidence.after_shape_fault |= links[earlier].misshapen;
    if (shared == nullptr) dependents_[earlier].insert(link);
  }
  const auto first = first_misshapen_.find(links[link].run_pair);
  evidence.after_shape_fault |=
      links[link].misshapen && first->second < link && !ignored.contains(first->second);
  if (shared == nullptr)
    has_unmatched_steps_[link] = trial.has_unmatched_steps() || !trial.regions.frontiers_agree;
  return judge(trial, evidence);
}

void Assessment::rejudge(size_t link) {
  if (!ignored_.contains(link) && !confirmed_.contains(link))
    judgements_[link] = judge_link(link, ignored_, nullptr);
}

void Assessment::drop(const LinkSet& dropped) {
  LinkSet affected;
  for (const size_t link : dropped) {
    ignored_.insert(link);
    judgements_[link].status = Status::kDropped;
    affected.insert(dependents_[link].begin(), dependents_[link].end());
  }
  for (const size_t link : affected) {
    confirmed_.erase(link);
    rejudge(link);
  }
}

bool Assessment::ends_in_layer(size_t link) const {
  const StepId origin = reference.origin(links[link].reference);
  return links[link].primary && origin != kNone && reference.steps[origin].has_weights() &&
         matching.candidate_of(origin) != kNone;
}

// Takes the link away, and with it each later one that then differs, until all paths agree again.
Assessment::Pursuit Assessment::pursue(size_t link, size_t budget) {
  LinkSet ignored = ignored_;
  for (size_t other = link; other < std::min(links.size(), link + kHealingTogether); ++other) {
    // Two differences may heal only together, as when both queries and keys are permuted.
    if (judgements_[other].status == Status::kDiffers && !confirmed_.contains(other)) ignored.insert(other);
  }
  Pursuit pursuit{.passed = {link}};
  SharedResults shared;
  LinkSet pending = dependents_[link], seen, beyond_layer;
  for (size_t left = budget; !pending.empty(); --left) {
    if (left == 0 || seen.size() == kLongestPursuit)
      return {false, pursuit.passed, pursuit.twin, pursuit.before_twin};
    const size_t next = pending.extract(pending.begin()).value();
    if (!seen.insert(next).second || ignored_.contains(next)) continue;
    const bool differed = judgements_[next].status == Status::kDiffers;
    const Judgement without = judge_link(next, ignored, &shared);
    const bool agrees = without.status == Status::kAgrees && !without.random;
    if (agrees && (differed || without.excess <= kHealedFraction * std::min(judgements_[link].excess, 1.0)))
      continue;

    const bool is_separate =
        beyond_layer.contains(next) || (ends_in_layer(next) && !has_unmatched_steps_[next]);
    if (differed && !is_separate && !pursuit.twin &&
        (has_unmatched_steps_[link] || has_unmatched_steps_[next]) && !confirmed_.contains(next)) {
      pursuit.twin = next;
      pursuit.before_twin = pursuit.passed;
    }
    const LinkRole role = links[next].role;
    if (role == LinkRole::kOutput || role == LinkRole::kAfterwards) {
      return {false, pursuit.passed, pursuit.twin, pursuit.before_twin};
    }
    if (differed && budget > kShortPursuitBudget) left = budget + 1;
    ignored.insert(next);
    pursuit.passed.insert(next);
    pending.insert(dependents_[next].begin(), dependents_[next].end());
    if (is_separate || ends_in_layer(next))
      beyond_layer.insert(dependents_[next].begin(), dependents_[next].end());
  }
  return pursuit;
}

// The reference may skip work that its own input makes needless, such as applying a mask of ones.
bool Assessment::is_inherited_from_input(size_t link) const {
  const Regions around = regions(link);
  const auto is_faulty_input = [&](size_t other) {
    return confirmed_.contains(other) && links[other].role == LinkRole::kInput &&
           links[other].run_pair == links[link].run_pair;
  };
  if (links[link].role == LinkRole::kInput) return false;
  if (around.reads_unlinked_input) return std::ranges::any_of(confirmed_, is_faulty_input);
  return !around.frontiers_agree && std::ranges::any_of(around.frontier_links(), is_faulty_input);
}

void Assessment::settle(size_t link) {
  if (is_inherited_from_input(link)) {
    judgements_[link].status = Status::kUnchecked;
    return;
  }
  const Link& judged = links[link];
  if (judged.is_state && judged.role == LinkRole::kInside) return drop({link});
  const bool is_final = alignment.run_pairs[judged.run_pair].forks || judged.role == LinkRole::kOutput ||
                        (judged.role == LinkRole::kAfterwards && dependents_[link].empty());
  if (!is_final) {
    const StepId origin = reference.origin(judged.reference);
    int& confirmed = confirmed_by_kind_[origin == kNone ? "" : reference.steps[origin].kind->family];
    const Pursuit pursuit =
        pursue(link, confirmed >= kConfirmedBeforeShortPursuit ? kShortPursuitBudget : kPursuitBudget);
    if (pursuit.heals) {
      confirmed = 0;
      healed_count_ += dependents_[link].empty() ? 0 : 1;
      return drop(pursuit.passed);
    }
    // Where the programs take different steps, a pair of tensors in between may be no pair at all.
    if (pursuit.twin) {
      const Pursuit later = pursue(*pursuit.twin, kPursuitBudget);
      const LinkRole role = links[*pursuit.twin].role;
      return drop(later.heals && role == LinkRole::kInside && !dependents_[*pursuit.twin].empty()
                      ? later.passed
                      : pursuit.before_twin);
    }
    ++confirmed;
  }
  confirmed_.insert(link);
}

void Assessment::judge_links() {
  for (size_t link = 0; link < links.size(); ++link) {
    if (progress_) progress_(links.size() + link, 2 * links.size());
    rejudge(link);
  }
  // Dropping a link can make an earlier one differ, when the two programs order their branches differently.
  for (bool changed = true; changed;) {
    changed = false;
    for (size_t link = 0; link < links.size(); ++link) {
      if (judgements_[link].status != Status::kDiffers || confirmed_.contains(link)) continue;
      settle(link);
      changed = true;
    }
  }
}

}  // namespace layerdiff
