#pragma once

#include <set>

#include "recorder/reader.h"

namespace layerdiff {

// Finds where each step of a training loop ends: after the update that follows its backward passes.
class StepFinder {
 public:
  explicit StepFinder(std::function<uint64_t(SnapshotId)> storage_of) : storage_of_(std::move(storage_of)) {}

  // Each event, in order.
  void add(const auto& event) {
    note(event);
    ++position_;
  }

  // The position after each step's last event.
  std::vector<size_t> finish();
  // A program may take gradients for other reasons.
  bool has_updates() const { return has_updates_; }

 private:
  void note(const auto&) {}
  void note(const Parameter& parameter);
  void note(const Backward& backward);
  void note(const Derivative&) { backward_end_ = position_ + 1; }
  void note(const Gradient& gradient);
  void note(const Operator& op);
  void close(size_t end_without_update);

  std::function<uint64_t(SnapshotId)> storage_of_;
  std::vector<size_t> ends_;
  std::set<uint64_t> declared_;
  size_t position_ = 0, backward_end_ = 0, earlier_backward_end_ = 0;
  bool has_updates_ = false, is_in_forward_ = false;

  // Of the open step, by storage.
  std::map<std::pair<uint64_t, int64_t>, uint64_t> gradient_of_;
  std::set<uint64_t> parameters_, gradients_;
  size_t update_end_ = 0;
};

// Whether the process updates parameters by their gradients.
bool trains(const ProcessTrace& trace);

}  // namespace layerdiff
