#pragma once

#include "hook/core/nn_registry.h"
#include "hook/core/sites.h"
#include "hook/core/storage_tracker.h"
#include "hook/core/thread_state.h"

namespace layerdiff {

// Where an operator came from, gathered before the recording is locked.
struct Origin {
  Text script_hierarchy;
  SourceStack lines;
  bool is_native = false;  // neither Python nor TorchScript: the native stack is its site
  bool is_backward = false;
};

struct Operands {
  SchemaId schema = 0;
  std::vector<const LiveTensor*> tensors;
  bool reads_values = false;
  bool is_tracked = false;  // by autograd
};

struct Attributed {
  Scope scope;
  bool recorded = false;
  bool captured = false;            // values too
  int64_t derives_in_run = kNoRun;  // what to mark the results with
};

// Decides the run and the module of each call and operator, and whether the options select them.
class Attribution {
 public:
  Attribution(TraceWriter& writer, Staging& staging, StorageTracker& tracker, const RecordingOptions& options,
              size_t string_size);

  ModuleId declare(const void* model, const ModuleTree& tree);
  bool is_declared(ModuleId module) const { return module < modules_.size(); }
  NnRegistry& nn() { return nn_; }

  Attributed open_call(ThreadScopes& thread, ModuleId module);
  // The call turned out not to be a run of the model, so its number is free again.
  void withdraw_run(int64_t run);
  bool captures(ModuleId module) const { return modules_[module].selected; }
  bool selects_next_run() const { return options_.selects_run(next_run_); }
  bool has_inferred_runs() const { return has_inferred_runs_; }
  // Whether neither a run nor the code around one will be recorded again.
  bool is_past_selection() const { return !options_.selects_any_run_from(next_run_ - 1); }
  const std::string& module_name(ModuleId module) const { return modules_[module].name; }

  Attributed attribute(ThreadState& thread, const Origin& origin, const Operands& operands);
  // For an event that is no operator, and so starts no run.
  Attributed locate(ThreadScopes& thread, const Origin& origin);
  // Of a torch::nn module, or all of its values as data() gives them.
  bool is_untrained_weight(const LiveTensor& tensor);
  void count_backward_node() { ++node_count_; }

 private:
  void bind(const LiveTensor& tensor, ModuleId module, std::string_view name, bool is_buffer);
  ModuleId weight_owner(const Operands& operands);
  bool is_weight(const LiveTensor& tensor);
  std::optional<SiteId> model_frame(SiteId site);
  void infer_run(ThreadState& thread, const Operands& operands, Attributed& op);
  bool selects_surroundings() const;

  Staging& staging_;
  StorageTracker& tracker_;
  const RecordingOptions& options_;
  ModuleTable modules_;
  NnRegistry nn_;
  Sites sites_;
  int64_t next_run_ = 0;
  bool has_inferred_runs_ = false;
  uint64_t call_count_ = 0, node_count_ = 0;
};

}  // namespace layerdiff
