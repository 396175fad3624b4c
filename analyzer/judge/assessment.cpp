#include "analyzer/judge/assessment.h"

#include <numeric>

#include "analyzer/judge/healing.h"
#include "analyzer/judge/recipe.h"
#include "recorder/memory.h"

namespace layerdiff {
namespace {

// Measuring this much takes about as long as loading LibTorch, which needs much address space.
constexpr uint64_t kBytesWorthLoadingAhead = uint64_t{256} << 20;
constexpr uint64_t kMemoryToLoadAhead = uint64_t{4} << 30;

}  // namespace

Assessment::Assessment(const Bench& bench, Progress progress, bool will_judge)
    : Bench(bench),
      progress_(std::move(progress)),
      finder_(pair, alignment),
      judgements_(links.size()),
      inputs_(links.size()),
      dependents_(links.size()),
      has_unmatched_steps_(links.size()),
      ignored_(links.size()),
      worst_obligation_(alignment.run_pairs.size()) {
  if (will_judge && is_long_and_needs_replay()) engine.prepare();
  measure_links();
  for (size_t index = 0; index < links.size(); ++index) {
    if (progress_) progress_(index, 2 * links.size());
    const auto& own = metrics_[index];
    if (links[index].misshapen) misshapen_[links[index].run_pair].push_back(index);
    ignored_[index] = !links[index].misshapen && !own;
    double& worst = worst_obligation_[links[index].run_pair];
    if (own && links[index].is_obliged) worst = std::max(worst, own->deviation);
  }
  for (const Obligation& obligation : alignment.obligations) {
    if (obligation.link ? ignored_[*obligation.link] : !obligation.is_waived)
      unanswered_.insert(obligation.run_pair);
  }
}

void Assessment::measure_links() {
  std::vector<std::pair<Tensor, Tensor>> tensors;
  tensors.reserve(links.size());
  for (const Link& link : links)
    tensors.emplace_back(reference.tensor(link.reference), candidate.tensor(link.candidate));
  metrics_.clear();
  for (const auto& own : pair.meter.measure_all(tensors))
    metrics_.push_back(own && !links[metrics_.size()].misshapen ? std::optional(own->metrics) : std::nullopt);
}

bool Assessment::is_long_and_needs_replay() const {
  uint64_t bytes = 0;
  for (const Link& link : links) bytes += candidate.geometry(link.candidate).dense_bytes();
  if (bytes < kBytesWorthLoadingAhead || allowed_memory() < kMemoryToLoadAhead) return false;
  for (size_t index = 0; index < links.size() && links[index].run_pair == links[0].run_pair; ++index) {
    const Link& link = links[index];
    if (link.role == LinkRole::kInside &&
        reference.store().fingerprint(reference.tensor(link.reference)) !=
            candidate.store().fingerprint(candidate.tensor(link.candidate)) &&
        !same_recipe(pair, matching, regions(index)))
      return true;
  }
  return false;
}

Regions Assessment::regions(size_t link, const LinkFilter& is_passed) const {
  return finder_.around(link,
                        [&](size_t other) { return ignored_[other] || (is_passed && is_passed(other)); });
}

LinkSet Assessment::dependents(size_t link) const {
  LinkSet found = dependents_[link];
  std::erase_if(found, [&](size_t other) { return ignored_[other]; });
  return found;
}

bool Assessment::has_other_input(size_t run_pair) const {
  return std::ranges::any_of(
      std::ranges::equal_range(links, run_pair, {}, &Link::run_pair), [&](const Link& link) {
        const auto index = static_cast<size_t>(&link - links.data());
        return link.role == LinkRole::kInput && confirmed_.contains(index) && !is_harmless(index);
      });
}

const std::string& Assessment::kind_of(size_t link) const {
  static const std::string kStored;
  const StepId origin = reference.origin(links[link].reference);
  return origin == kNone ? kStored : reference.steps[origin].kind->family;
}

Evidence Assessment::evidence_for(size_t link, const Regions& regions, const LinkFilter& ignored) const {
  const std::optional<Metrics>& own = metrics_[link];
  Evidence evidence{own ? &*own : nullptr};
  for (const size_t earlier : regions.frontier_links()) {
    const std::optional<Metrics>& inherited = metrics_[earlier];
    evidence.inherited = std::max<double>(evidence.inherited, inherited ? inherited->deviation : INFINITY);
    evidence.after_shape_fault |= links[earlier].misshapen;
  }
  if (links[link].misshapen) {
    const std::vector<size_t>& all = misshapen_.at(links[link].run_pair);
    evidence.after_shape_fault |=
        std::any_of(all.begin(), std::ranges::lower_bound(all, link), std::not_fn(ignored));
  }
  return evidence;
}

// A judgement reads no other, only which links are ignored.
void Assessment::judge_all(std::vector<size_t> some, const Order& order) {
  if (order) order(some);
  const bool is_first_pass = depths_.empty();
  for (size_t done = 0; done < some.size(); ++done) {
    if (progress_ && is_first_pass) progress_(links.size() + done, 2 * links.size());
    const size_t link = some[done];
    if (ignored_[link]) continue;
    Trial trial(*this, link, regions(link));
    inputs_[link] = trial.regions.frontier_links();
    for (const size_t earlier : inputs_[link]) dependents_[earlier].insert(link);
    has_unmatched_steps_[link] = trial.has_unmatched_steps() || !trial.regions.frontiers_agree;
    judgements_[link] =
        judge(trial, evidence_for(link, trial.regions, [&](size_t other) { return ignored_[other]; }));
  }
  for (size_t link = 0; link < links.size() && is_first_pass; ++link) {
    auto& [run_pair, depth] = depths_.emplace_back(links[link].run_pair, 0);
    for (const size_t earlier : inputs_[link]) {
      if (earlier < link && depths_[earlier].first == run_pair)
        depth = std::max(depth, depths_[earlier].second + 1);
    }
  }
  for (const size_t link : some) {
    if (is_unsettled(link)) unsettled_.emplace(depths_[link], link);
  }
}

// The reference may skip work that its own input makes needless, such as applying a mask of ones.
bool Assessment::is_inherited_from_input(size_t link) const {
  if (links[link].role == LinkRole::kInput) return false;
  const Regions around = regions(link);
  const auto is_faulty_input = [&](size_t other) {
    return confirmed_.contains(other) && !harmless_.contains(other) &&
           links[other].role == LinkRole::kInput && links[other].run_pair == links[link].run_pair;
  };
  if (around.reads_unlinked_input) return std::ranges::any_of(confirmed_, is_faulty_input);
  return !around.frontiers_agree && std::ranges::any_of(around.frontier_links(), is_faulty_input);
}

// All that differ at one depth are decided on the same facts, and only then is anything changed.
void Assessment::settle(std::vector<size_t> wave, const Order& order) {
  if (order) order(wave);
  LinkSet inherited, healed, unpaired;
  std::map<size_t, Pursuit> lasting;
  for (const size_t link : wave) {
    if (is_inherited_from_input(link)) {
      inherited.insert(link);
    } else if (links[link].is_state && links[link].role == LinkRole::kInside) {
      healed.insert(link);
    } else if (Pursuit pursuit = pursue(*this, link); pursuit.end == Pursuit::kHealed) {
      healed.merge(pursuit.passed);
      healed_count_ += size_t{!is_settled(link)};
    } else {
      unpaired.merge(pursuit.no_pairs);
      lasting[link] = std::move(pursuit);
    }
  }
  // What has healed may have kept another difference from healing, so the rest are looked at again.
  const LinkSet& dropped = healed.empty() ? unpaired : healed;
  for (const size_t link : inherited) judgements_[link].status = Status::kUnchecked;
  for (const size_t link : healed) confirmed_by_kind_.erase(kind_of(link));
  for (const auto& [link, pursuit] : lasting) {
    if (!dropped.empty()) {
      unsettled_.emplace(depths_[link], link);
      continue;
    }
    confirmed_.insert(link);
    ++confirmed_by_kind_[kind_of(link)];
    if (pursuit.end == Pursuit::kUnused) harmless_.insert(link);
  }

  LinkSet affected;
  for (const size_t link : dropped) {
    ignored_[link] = true;
    judgements_[link].status = Status::kDropped;
    affected.insert(link);
    if (links[link].misshapen) {
      std::ranges::copy_if(misshapen_[links[link].run_pair], std::inserter(affected, affected.end()),
                           [&](size_t later) { return later > link; });
    }
    affected.insert(dependents_[link].begin(), dependents_[link].end());
  }
  for (const size_t link : affected) {
    confirmed_.erase(link);
    harmless_.erase(link);
  }
  judge_all({affected.begin(), affected.end()}, order);
}

void Assessment::find_dead_ends() {
  std::vector<bool> is_needed(links.size());
  std::vector<size_t> pending;
  for (size_t link = 0; link < links.size(); ++link) {
    if (links[link].is_obliged || alignment.run_pairs[links[link].run_pair].forks ||
        unanswered_.contains(links[link].run_pair))
      pending.push_back(link);
  }
  while (!pending.empty()) {
    const size_t link = pending.back();
    pending.pop_back();
    if (is_needed[link]) continue;
    is_needed[link] = true;
    pending.insert(pending.end(), inputs_[link].begin(), inputs_[link].end());
  }
  for (size_t link = 0; link < links.size(); ++link) {
    if (!is_needed[link] && judgements_[link].status == Status::kAgrees) harmless_.insert(link);
  }
}

void Assessment::judge_links(const Order& order) {
  std::vector<size_t> all(links.size());
  std::iota(all.begin(), all.end(), 0);
  judge_all(std::move(all), order);
  while (!unsettled_.empty()) {
    std::vector<size_t> wave;
    for (const auto depth = unsettled_.begin()->first;
         !unsettled_.empty() && unsettled_.begin()->first == depth;) {
      if (const size_t link = unsettled_.extract(unsettled_.begin()).value().second; is_unsettled(link))
        wave.push_back(link);
    }
    settle(std::move(wave), order);
  }
  find_dead_ends();
}

}  // namespace layerdiff
