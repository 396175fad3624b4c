#pragma once

#include <algorithm>
#include <set>

#include "hook/core/attribution.h"
#include "hook/core/operator_traits.h"

namespace layerdiff {

// An operator between its start and its end.
struct PendingOperator {
  struct Target {
    LiveTensor tensor;
    Geometry region;
  };

  Operator record;
  Attributed attributed;
  const OperatorTraits* traits = nullptr;
  std::vector<const void*> input_storages;
  std::vector<Target> targets;  // arguments that it writes
  std::optional<LiveStorage> device_input;
  bool is_backward = false;
};

// One sub-trace in the making: turns what the host does into records. Callers serialise their calls.
class Recording {
 public:
  Recording(Backend& backend, const std::filesystem::path& trace, const std::string& id,
            RecordingOptions options, const std::vector<Property>& properties);

  // Brings the thread up to date: drops what an earlier recording left there, and closes an ended call.
  void adopt(ThreadScopes& thread);

  // Empty if the operator is not recorded.
  std::optional<PendingOperator> start(ThreadState& thread, const LiveOperator& op, const Origin& origin);
  // `work` is what a collective has left running.
  void finish(PendingOperator pending, const LiveOperator& op, const std::weak_ptr<const void>& work);
  // An operator that is not recorded still makes remembered contents stale.
  void skip(const LiveOperator& op);

  void enter(ThreadScopes& thread, ModuleId module, std::string_view method,
             std::span<const LiveNamedTensor> inputs, const Origin& origin);
  void leave(ThreadScopes& thread, Outcome outcome, std::span<const LiveResult> results);
  void raw_access(ThreadScopes& thread, AccessKind kind, const LiveTensor& tensor);
  void note(const std::string& text);
  void start_node(ThreadScopes& thread, const BackwardCall& call);
  void add_gradient(ThreadScopes& thread, const LiveTensor& parameter, const LiveTensor& gradient);

  void expect_unseen_kernels() { tracker_.expect_unseen_kernels(); }

  // A number for the thread's open call, by which a task that it forks can join it. 0 if there is none.
  uint64_t call_for_tasks(const ThreadScopes& thread) const;
  void join_task(ThreadScopes& thread, uint64_t call) const;
  // For a call that ended on another thread than its own.
  void call_ended(uint64_t call) { open_runs_.erase(call); }
  // Whether some thread is in the middle of a model call or an operator.
  bool is_busy() const {
    return running_operators_ > 0 ||
           std::ranges::any_of(open_runs_, [](const auto& run) { return run.second.recorded; });
  }
  // Whether nothing more will be selected. Nothing tells when another thread's inferred run ends.
  bool is_complete() const {
    return open_runs_.empty() && running_operators_ == 0 && attribution_.is_past_selection() &&
           (thread_count_ == 1 || !attribution_.has_inferred_runs());
  }
  // Whether the only thread is in a run that is not selected. Its writes would go unseen, and forgetting a
  // device's weights on that account would cost more than watching.
  bool can_look_away() const {
    return thread_count_ == 1 && !open_runs_.empty() && !is_busy() && !staging_.has_device();
  }
  void forget_all_contents() { tracker_.forget_all_contents(); }

  // Leaves the trace whole until the next record, unless something is in progress.
  void rest();
  // Returns why the recording had stopped early, if it had.
  std::optional<std::string> end(const std::string& stopped_early);
  // The same for a signal handler.
  void end_in_haste(const char* stopped_early) noexcept;

  Attribution& attribution() { return attribution_; }
  TraceWriter& writer() { return writer_; }

 private:
  struct KnownSchema {
    SchemaId id = 0;  // once written
    OperatorTraits traits;
  };

  KnownSchema& schema_of(const LiveOperator& op, bool has_views = true);
  bool is_hidden_by_graph(const LiveStorage& storage, int64_t run);
  void record_writes(PendingOperator& pending, std::span<const LiveValue> results,
                     const std::weak_ptr<const void>& work);
  void announce_running(const Scope& scope, const Schema* schema);
  void flush_if_synchronous();
  void prepare_writes(const OperatorTraits& traits, std::span<const LiveValue> arguments);
  void forget_written(const Schema& schema, std::span<const LiveValue> arguments);
  void record_settings();
  void record_named(const Text& name, const LiveTensor& tensor, const OpenCall& call,
                    std::vector<NamedTensor>& recorded);
  void record_result(const LiveResult& result, const OpenCall& call, std::vector<NamedTensor>& recorded);

  Backend& backend_;
  const uint64_t serial_;
  const RecordingOptions options_;
  TraceWriter writer_;
  Staging staging_;
  StorageTracker tracker_;
  Attribution attribution_;
  std::unordered_map<const void*, KnownSchema> schemas_, viewless_schemas_;
  std::map<uint64_t, OpenCall> open_runs_;
  int running_operators_ = 0;
  SchemaId schema_count_ = 0;
  uint32_t thread_count_ = 0;
  std::vector<Property> settings_;
  std::set<std::string> notes_;
  std::pair<SiteId, Tensor> last_pointer_;
};

}  // namespace layerdiff
