#include "recorder/training_steps.h"

#include <algorithm>
#include <utility>

namespace layerdiff {

void StepFinder::note(const Parameter& parameter) {
  declared_.insert(storage_of_(parameter.tensor.snapshot));
}

void StepFinder::note(const Backward&) {
  if (std::exchange(is_in_forward_, false)) earlier_backward_end_ = backward_end_;
  backward_end_ = position_ + 1;
}

// Micro-batches add to one gradient. A new one means that the last was dropped.
void StepFinder::note(const Gradient& gradient) {
  const std::pair place(storage_of_(gradient.parameter.snapshot), gradient.parameter.geometry.offset);
  const uint64_t storage = storage_of_(gradient.gradient.snapshot);
  const auto known = gradient_of_.find(place);
  if (update_end_ != 0 || (known != gradient_of_.end() && known->second != storage))
    close(earlier_backward_end_);
  gradient_of_[place] = storage;
  parameters_.insert(place.first);
  gradients_.insert(storage);
  backward_end_ = position_ + 1;
}

void StepFinder::note(const Operator& op) {
  is_in_forward_ |= op.tracking.operands != 0 && !op.written.empty();
  if (parameters_.empty() || op.tracking.operands != 0 || (is_in_forward_ && op.scope.run != kNoRun)) return;
  bool writes_parameter = false, uses_gradient = false, replaces_parameter = false;
  for (const Tensor& written : op.written) {
    writes_parameter |= parameters_.contains(storage_of_(written.snapshot));
    uses_gradient |= gradients_.contains(storage_of_(written.snapshot));
  }
  for (const Value& argument : op.arguments) {
    for_each_tensor(argument, [&](const Tensor& read) {
      if (op.written.empty() || op.written[0].geometry.shape != read.geometry.shape) return;
      const uint64_t storage = storage_of_(read.snapshot);
      uses_gradient |= gradients_.contains(storage);
      replaces_parameter |= op.scope.run == kNoRun && !is_in_forward_ && parameters_.contains(storage) &&
                            declared_.contains(storage);
    });
  }
  has_updates_ |= writes_parameter || replaces_parameter;
  // Gradients may be zeroed after the next forward pass.
  if (writes_parameter || replaces_parameter || (uses_gradient && !is_in_forward_)) {
    update_end_ = position_ + 1;
  } else if (uses_gradient && update_end_ == 0) {
    update_end_ = backward_end_;
  }
}

void StepFinder::close(size_t end_without_update) {
  const size_t end = update_end_ != 0 ? std::exchange(update_end_, 0) : end_without_update;
  if (end > (ends_.empty() ? 0 : ends_.back())) ends_.push_back(end);
  gradient_of_.clear();
  parameters_.clear();
  gradients_.clear();
}

std::vector<size_t> StepFinder::finish() {
  if (!parameters_.empty()) close(backward_end_);
  return std::move(ends_);
}

bool trains(const ProcessTrace& trace) {
  StepFinder finder([&](SnapshotId id) { return trace.snapshots[id].storage; });
  for (const Event& event : trace.events) std::visit([&](const auto& it) { finder.add(it); }, event);
  return finder.has_updates();
}

}  // namespace layerdiff
