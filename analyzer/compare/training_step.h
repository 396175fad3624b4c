// One step of two training loops. The reference is first moved to the candidate's parameters, so that the
// rounding of earlier steps does not count.
#pragma once

#include "analyzer/compare/comparison.h"
#include "analyzer/formats/name_map.h"
#include "analyzer/training/gradients.h"

namespace layerdiff {

// One process of each side, and what lasts from step to step.
struct TrainingLoops {
  const TraceIndex &reference, &candidate;
  NameMap& names;
  const CompareOptions& options;
  LazyEngine& engine;
  size_t ranks = 1;
  bool splits_batch = false;  // one side has a single process

  Report report;
  std::deque<ParameterPair> pairs;
  std::set<Slot> sought;  // the reference's parameters for which a pair has been looked for
  CarriedState carried;
  bool follows_gap = false;       // steps before this one were not recorded
  bool has_unseen_drift = false;  // in those, and so in the optimisers' state
  bool draws_other_data = false;
  bool has_ended = false;
};

class StepComparison {
 public:
  StepComparison(TrainingLoops& loops, size_t number);

  Losses losses() const { return {reference_.loss(), candidate_.loss()}; }
  // Adds to the loops' report. `earlier` may be null.
  void judge(const StepComparison* earlier);

 private:
  // Each of these is false if the comparison ends there.
  bool find_parameters();
  bool close_gap();
  bool judge_statistics();
  bool judge_forward();
  bool judge_gradients(const StepComparison* earlier);
  bool judge_loss(const GradientGauge& gauge);
  bool judge_updates();
  bool add(Finding finding);
  bool leave_open(remark::OpenStep::Reason reason, std::string detail = {});

  void hand_on();
  void take_from_candidate(const Trained& it, const Tensor& reference, const Tensor& candidate);
  void pin_gradients(std::optional<Tensor> Course::* which);
  TrainingStep& as_recorded();
  bool has_drifted();
  std::string name_of(const Operator& op) const;

  TrainingLoops& loops_;
  TrainingStep reference_, candidate_;
  StepPair steps_;
  std::vector<Trained> others_;  // that neither side updates
  std::vector<Slot> lone_;       // that the reference updates, and that have no counterpart in this step
  std::optional<TrainingStep> recorded_;
  std::unique_ptr<Rerun> rerun_;
  const Operator* not_rerun_ = nullptr;
  bool is_update_run_ = false;
  std::vector<std::pair<Tensor, Tensor>> agreeing_;  // the links of the forward pass
  std::vector<Finding> in_loss_;  // which may be a scale that is undone, or a share of the batch
};

}  // namespace layerdiff
