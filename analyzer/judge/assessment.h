#pragma once

#include <functional>

#include "analyzer/judge/judgement.h"

namespace layerdiff {

// Measures every link of an alignment, and decides which of them are sources of error.
class Assessment : public Bench {
 public:
  using Progress = std::function<void(size_t done, size_t total)>;
  // Puts links in the order in which they are to be judged, on which nothing depends.
  using Order = std::function<void(std::vector<size_t>& links)>;

  explicit Assessment(const Bench& bench, Progress progress = {}, bool will_judge = true);
  void judge_links(const Order& order = {});
  // After the programs' values have been exchanged. The judgements stay.
  void measure_links();

  const std::optional<Metrics>& metrics(size_t link) const { return metrics_[link]; }
  const Judgement& judgement(size_t link) const { return judgements_[link]; }
  bool is_dropped(size_t link) const {
    return ignored_[link] && judgements_[link].status == Status::kDropped;
  }
  bool is_settled(size_t link) const { return alignment.run_pairs[links[link].run_pair].is_settled; }
  // They reach past the links for which `is_passed` holds.
  Regions regions(size_t link, const LinkFilter& is_passed = {}) const;
  size_t healed_count() const { return healed_count_; }
  // Whether its difference, or its other precision, reaches no obligation.
  bool is_harmless(size_t link) const { return harmless_.contains(link); }
  // The links in use whose regions start at this one.
  LinkSet dependents(size_t link) const;
  // Whether a pair of runs has an input that differs.
  bool has_other_input(size_t run_pair) const;

 private:
  friend class Pursuer;

  bool is_long_and_needs_replay() const;
  Evidence evidence_for(size_t link, const Regions& regions, const LinkFilter& ignored) const;
  void judge_all(std::vector<size_t> some, const Order& order);
  void settle(std::vector<size_t> wave, const Order& order);
  bool is_unsettled(size_t link) const {
    return judgements_[link].status == Status::kDiffers && !confirmed_.contains(link);
  }
  void find_dead_ends();
  bool is_inherited_from_input(size_t link) const;
  const std::string& kind_of(size_t link) const;

  Progress progress_;
  RegionFinder finder_;
  std::vector<std::optional<Metrics>> metrics_;
  std::vector<Judgement> judgements_;
  std::vector<LinkSet> inputs_, dependents_;
  std::vector<bool> has_unmatched_steps_;
  std::vector<bool> ignored_;                   // dropped, or without values
  std::vector<std::pair<size_t, int>> depths_;  // the run pair, and how many links lead to it there
  std::set<std::pair<std::pair<size_t, int>, size_t>> unsettled_;  // by depth
  std::vector<double> worst_obligation_;                           // its recorded error, by run pair
  std::set<size_t> unanswered_;  // run pairs that have an output with no link
  LinkSet confirmed_, harmless_;
  std::map<size_t, std::vector<size_t>> misshapen_;  // by run pair
  std::map<std::string, int> confirmed_by_kind_;
  size_t healed_count_ = 0;
};

}  // namespace layerdiff
