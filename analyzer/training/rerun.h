// Runs the reference's step again on other values, so that it starts where the candidate's does.
#pragma once

#include "analyzer/system/lazy_engine.h"
#include "analyzer/training/step.h"

namespace layerdiff {

// What one step leaves to later ones, such as an optimiser's moments, where that is not what was recorded.
struct CarriedState {
  struct Contents {
    std::optional<Hash> replaces;  // empty for a norm's statistics, whose new values were not recorded
    Array bytes;
  };
  std::map<uint64_t, Contents> by_storage;
};

// The new values take the place of the recorded ones in the step's program.
class Rerun {
 public:
  Rerun(TrainingStep& step, LazyEngine& engine, CarriedState& carried);

  void set(const Tensor& tensor, const Array& values);
  // No operator changes it again.
  void pin(const Tensor& tensor) { pinned_.insert(tensor.snapshot); }
  bool has_changed(const Tensor& tensor) const { return changed_.contains(tensor.snapshot); }
  bool has_changes() const { return !changed_.empty(); }

  // Each runs the operators that read a change. They return the first that cannot be run, or null.
  const Operator* run_forward();
  const Operator* run_update(size_t count);
  // Whether the update took a number out of LibTorch that would now be another.
  bool has_stale_number() const { return has_stale_number_; }
  void carry_over();

  TrainingStep& step;
  LazyEngine& engine;

 private:
  Tensor whole(SnapshotId snapshot) const;
  void write(const Tensor& tensor, const Array& values, SnapshotId rest_from);
  bool run(const Operator& op);
  void take_over_statistics(const Tensor& read);
  void keep_statistics(const Operator& op, std::span<const Array> extra);

  Program& program_;
  CarriedState& carried_;
  std::map<SnapshotId, std::optional<Hash>> changed_;  // with the fingerprint of what was recorded
  std::set<SnapshotId> pinned_, statistics_read_;
  bool has_stale_number_ = false;
};

}  // namespace layerdiff
