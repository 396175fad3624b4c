#pragma once

#include <functional>

#include "analyzer/judge/judgement.h"

namespace layerdiff {

// Measures every link of an alignment, and decides which of them are sources of error.
class Assessment : public Bench {
 public:
  using Progress = std::function<void(size_t done, size_t total)>;

  explicit Assessment(const Bench& bench, Progress progress = {});

  void judge_links();

  const std::optional<Metrics>& metrics(size_t link) const { return metrics_[link]; }
  const Judgement& judgement(size_t link) const { return judgements_[link]; }
  bool is_dropped(size_t link) const {
    return ignored_.contains(link) && judgements_[link].status == Status::kDropped;
  }
  Regions regions(size_t link) const { return finder_.around(link, ignored_); }
  size_t healed_count() const { return healed_count_; }

 private:
  // What following a difference downstream came to.
  struct Pursuit {
    bool heals = true;
    LinkSet passed;              // links that carry the difference
    std::optional<size_t> twin;  // a link in the same stretch of unmatched steps that differs too
    LinkSet before_twin;
  };

  Judgement judge_link(size_t link, const LinkSet& ignored, SharedResults* shared);
  void rejudge(size_t link);
  void drop(const LinkSet& dropped);
  void settle(size_t link);
  Pursuit pursue(size_t link, size_t budget);
  bool is_inherited_from_input(size_t link) const;
  bool ends_in_layer(size_t link) const;

  Progress progress_;
  RegionFinder finder_;
  std::vector<std::optional<Metrics>> metrics_;
  std::vector<Judgement> judgements_;
  std::vector<LinkSet> dependents_;
  std::vector<bool> has_unmatched_steps_;
  LinkSet ignored_;  // dropped, or without values
  LinkSet confirmed_;
  std::map<size_t, size_t> first_misshapen_;  // by run pair
  std::map<std::string, int> confirmed_by_kind_;
  size_t healed_count_ = 0;
};

}  // namespace layerdiff
