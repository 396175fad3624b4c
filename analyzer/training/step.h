// One side's step of a training loop: forward passes, backward passes and an update.
#pragma once

#include "analyzer/graph/backward.h"
#include "analyzer/graph/program.h"
#include "recorder/trace_index.h"

namespace layerdiff {

// Where a parameter or a buffer lies, from step to step.
struct Slot {
  uint64_t storage = 0;
  Geometry geometry;
  auto operator<=>(const Slot&) const = default;
};

// What a step does with one.
struct Course {
  Tensor before;                       // as it is last read ahead of the update
  Tensor first;                        // which only a buffer's differs from
  std::optional<Tensor> raw_gradient;  // as autograd leaves it
  std::optional<Tensor> gradient;      // as the optimiser finds it
  std::optional<Tensor> after;
  bool is_gradient_used = false;
  size_t arrival = 0;  // the event at which its gradient is complete
};

class TrainingStep {
 public:
  // Steps count from the first that has a forward pass. After the last comes what is left of the trace.
  TrainingStep(const TraceIndex& index, size_t number);
  static size_t count(const TraceIndex& index);

  std::unique_ptr<Program> program;  // without the update
  std::vector<const Operator*> forward;
  std::vector<Operator> update;
  size_t treatments = 0;  // the first operators of the update, which clip, average or unscale gradients
  std::vector<const Gradient*> gradients;
  std::set<SnapshotId> read_later;

  struct Pass {
    const Operator* root = nullptr;
    const Backward* first_node = nullptr;
  };
  std::vector<Pass> passes;

  uint64_t storage_of(const Tensor& tensor) const {
    return program->trace.snapshots[tensor.snapshot].storage;
  }
  Slot slot_of(const Tensor& tensor) const { return {storage_of(tensor), tensor.geometry}; }
  bool calls_model() const {
    return !program->runs.empty() && std::ranges::any_of(program->steps, &Step::has_weights);
  }
  // Empty if the step does not read it.
  std::optional<Course> course_of(const Slot& slot) const;
  // The operators that the backward pass runs for a forward one, without its views.
  std::span<const Operator* const> derivatives_of(const Operator& op) const;
  // Summed over the passes. NaN if one does not start from a single number.
  double loss() const;
  // In the order of the arguments, whether their values are read or not.
  void for_each_operand(const Operator& op,
                        const std::function<void(const Tensor&, size_t argument)>& visit) const;
  std::vector<Tensor> reads_of(const Operator& op) const;

 private:
  void note(const Event& event, size_t position);
  void follow_update();
  bool ends_treatments(const Operator& op) const;

  std::map<uint64_t, SnapshotId> first_read_, last_read_;  // by storage, before the update
  std::map<uint64_t, SnapshotId> at_step_;                 // by a gradient's storage
  std::map<uint64_t, SnapshotId> last_written_;
  std::map<uint64_t, Tensor> replacements_;
  std::map<Slot, std::pair<const Gradient*, size_t>> last_gradients_;
  BackwardTies ties_;
  std::map<const Operator*, std::vector<const Operator*>> derivatives_;
  std::set<uint64_t> parameters_, used_gradients_;
  bool is_in_backward_ = false;
};

}  // namespace layerdiff
