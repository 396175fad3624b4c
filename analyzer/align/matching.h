#pragma once

#include <unordered_set>

#include "analyzer/weights/matrix.h"

namespace layerdiff {

// Which steps of the two programs are counterparts.
class Matching {
 public:
  explicit Matching(const Pair& pair)
      : candidate_of_(pair.reference.steps.size(), kNone),
        reference_of_(pair.candidate.steps.size(), kNone) {}

  // One of them, where there are several.
  StepId candidate_of(StepId reference) const {
    return reference == kNone ? kNone : candidate_of_[reference];
  }
  StepId reference_of(StepId candidate) const {
    return candidate == kNone ? kNone : reference_of_[candidate];
  }
  bool are_counterparts(StepId reference, StepId candidate) const {
    return !is_separate_bias(candidate) &&
           (candidate_of(reference) == candidate || reference_of(candidate) == reference);
  }

  // LibTorch's own Linear adds its bias in a step of its own.
  bool is_separate_bias(StepId candidate) const { return biases_.contains(candidate); }
  StepId bias_after(StepId candidate) const;
  // The step that ends the counterpart, and those that end each of several.
  StepId result_of(StepId reference) const;
  std::vector<StepId> results_of(StepId reference) const;

  // Empty where the layers correspond whole and in order.
  std::span<const Share> shares_of(StepId reference) const;

  void add(StepId reference, StepId candidate);
  void add_bias(StepId reference, StepId candidate, StepId bias);
  void add_share(StepId reference, Share share);
  void remove(StepId reference);
  // Each lets a step be matched again, for another part of its tensors.
  void release_reference(StepId reference);
  void release_candidate(StepId candidate) { reference_of_[candidate] = kNone; }

 private:
  std::vector<StepId> candidate_of_, reference_of_;
  std::unordered_map<StepId, StepId> bias_after_;
  std::unordered_set<StepId> biases_;
  std::unordered_map<StepId, std::vector<Share>> shares_;
};

}  // namespace layerdiff
