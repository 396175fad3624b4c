// Pairs the runs of one model: by their inputs (runs.cpp), then by order (leftovers.cpp), and last the
// candidate's repeats (repeats.cpp).
#pragma once

#include "analyzer/contract/entries.h"

namespace layerdiff {

class ModelPairing {
 public:
  ModelPairing(Pair& pair, const ModelRuns& model, bool is_partial);
  void solve(RunPairing& pairing);
  // In its place. The `given` runs need only an input of the same size.
  std::vector<RunPair> in_step(const std::function<bool(int64_t run)>& is_given);
  bool has_free_starts() const { return std::ranges::count(taken_, false) > 0; }

 private:
  // Runs and starts go by their index in the ModelRuns.
  struct Choice {
    size_t start = 0;
    std::optional<Part> part;
    bool has_earlier_rows = false;  // from the runs before, as where only one side keeps a cache
  };

  std::multimap<double, size_t>& free_by_magnitude();
  std::vector<size_t> similar_starts(size_t run);
  std::optional<size_t> with_same_input(size_t run, size_t next);
  std::vector<Choice> in_parts(size_t run, size_t next);
  // Returns the index after the last start taken.
  size_t take(size_t run, size_t index);
  size_t choose(size_t run, const Choice& choice);
  RunPair window(size_t run, const Choice& choice) const;

  void pair_samples_by_value();
  void excuse_runs();
  void pair_by_order();
  void list_lone_runs(RunPairing& pairing) const;
  bool needs_counterpart(size_t run) const;
  // The rows of a run's input, or of a start's, that the other side has not taken.
  std::vector<int64_t> rows_left_of_run(size_t run) const;
  std::vector<int64_t> rows_left_of_start(size_t start) const;
  bool take_rows(size_t run, size_t start, std::optional<Part> part, bool at_first_free);
  bool add_up(const std::vector<size_t>& runs, const std::vector<size_t>& free) const;
  size_t first_real_call(const std::vector<size_t>& runs, const std::vector<size_t>& free) const;
  bool is_left_out(size_t run, int64_t row) const;

  void pair_repeats(RunPairing& pairing);
  bool repeats_inputs(size_t original, size_t repeat) const;
  std::vector<NodeId> results_of(size_t run, const Choice& choice) const;

  const Step& start(size_t index) const { return pair_.candidate.steps[starts_[index]]; }
  const Run* candidate_run(size_t index) const { return pair_.candidate.run_of(starts_[index]); }
  bool continues(size_t run) const;

  Pair& pair_;
  const std::vector<RunPair>& runs_;
  const std::vector<StepId>& starts_;
  const bool is_partial_;
  RunInputs inputs_;
  std::vector<bool> taken_;
  std::vector<std::vector<Choice>> chosen_;
  std::map<size_t, std::vector<Part>> shared_starts_;  // that take the samples of several runs
  std::map<size_t, LoneRun::Reason> excuses_;
  std::vector<size_t> uses_;
  std::optional<std::multimap<double, size_t>> by_magnitude_;  // may still list some that are taken
};

}  // namespace layerdiff
