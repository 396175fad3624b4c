#pragma once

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
  bool leaves_uninitialised = false;
  std::vector<const void*> input_storages;
  std::vector<Target> targets;  // arguments that it writes
  std::optional<LiveStorage> device_input;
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
  void finish(PendingOperator pending, const LiveOperator& op);
  // An operator that is not recorded still makes remembered contents stale.
  void skip(const LiveOperator& op);

  void enter(ThreadScopes& thread, ModuleId module, std::string_view method,
             std::span<const LiveNamedTensor> inputs, const Origin& origin);
  void leave(ThreadScopes& thread, Outcome outcome, std::span<const LiveNamedTensor> outputs);
  void raw_access(ThreadScopes& thread, AccessKind kind, const LiveTensor& tensor);
  void note(const std::string& text);

  Attribution& attribution() { return attribution_; }
  TraceWriter& writer() { return writer_; }

 private:
  struct KnownSchema {
    SchemaId id = 0;  // once written
    OperatorTraits traits;
  };

  KnownSchema& schema_of(const LiveOperator& op);
  void forget_written(const Schema& schema, std::span<const LiveValue> arguments);
  void record_settings();
  std::vector<NamedTensor> record_all(std::span<const LiveNamedTensor> tensors, bool capture, int64_t run);

  Backend& backend_;
  const uint64_t serial_;
  const RecordingOptions options_;
  TraceWriter writer_;
  StorageTracker tracker_;
  Attribution attribution_;
  std::unordered_map<const void*, KnownSchema> schemas_;
  SchemaId schema_count_ = 0;
  uint32_t thread_count_ = 0;
  std::vector<Property> settings_;
  std::set<std::string> notes_;
  std::pair<SiteId, Tensor> last_pointer_;
};

}  // namespace layerdiff
