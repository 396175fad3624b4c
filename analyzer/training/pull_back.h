#pragma once

#include "analyzer/system/lazy_engine.h"
#include "analyzer/training/step.h"

namespace layerdiff {

// The gradients that calculus gives for a step's forward passes, at the values that its program
// now holds. They know nothing of hooks and custom backward functions.
class TrueGradients {
 public:
  TrueGradients(const TrainingStep& step, LazyEngine& engine, bool in_float32 = false);

  // The operator that could not be differentiated, or null.
  const Operator* obstacle() const { return obstacle_; }
  Array of(const Slot& slot) const;

 private:
  void add(const Tensor& tensor, const Array& gradient);
  Array take(const Tensor& written);
  bool pull_through(const Operator& op);

  const TrainingStep& step_;
  LazyEngine& engine_;
  bool in_float32_;
  std::map<SnapshotId, std::vector<double>> by_snapshot_;  // one for each element of the storage
  const Operator* obstacle_ = nullptr;
};

}  // namespace layerdiff
