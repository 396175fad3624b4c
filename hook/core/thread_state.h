#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "hook/backend_api.h"
#include "recorder/records.h"

namespace layerdiff {

// A module call that Python or TorchScript announced.
struct OpenCall {
  Scope scope;
  bool recorded = false;
  bool captured = false;
};

// A call of a torch::nn module whose forward is in LibTorch.
struct NnCall {
  const void* module = nullptr;
  uint64_t call = 0;
};

// The torch::nn model call that this thread is thought to be in.
struct InferredRun {
  int64_t number = kNoRun;
  ModuleId root = 0;
  SiteId frame = 0;  // the caller of the model's own forward, if that is on the stack
  bool has_frame = false;
  bool started = false;  // whether the next three are set
  SchemaId first_schema = 0;
  ModuleId first_module = 0;
  SiteId first_site = 0;
};

// What one recording knows of one thread.
struct ThreadScopes {
  uint64_t recording = 0;
  uint32_t number = 0;
  std::vector<OpenCall> calls;
  std::optional<OpenCall> forked_from;  // while the thread runs a task that a call on another one forked
  InferredRun inferred;
  uint64_t nodes_seen = 0;   // how many of autograd's had run, on any thread, at its last operator
  bool is_updating = false;  // from a backward pass until the next forward one
  ModuleId last_module = 0;
  // The call that LibTorch's callback has opened, and its number of inputs, until its first operator.
  uint64_t announced_script = 0;
  size_t announced_inputs = 0;
  // The number of a call that has ended, perhaps on another thread, and is yet to be closed.
  std::shared_ptr<std::atomic<uint64_t>> ended_call = std::make_shared<std::atomic<uint64_t>>(0);

  const OpenCall* enclosing_call() const {
    if (!calls.empty()) return &calls.back();
    return forked_from ? &*forked_from : nullptr;
  }
};

struct ThreadState {
  ThreadScopes scopes;
  std::vector<NnCall> nn_calls;
  std::vector<std::shared_ptr<PendingWork>> collectives;  // that this thread started, until they are done
  int operator_depth = 0;
  int housekeeping_depth = 0;
  int backward_depth = 0;
  int script_depth = 0;  // calls that came through the shim
  bool in_hook = false;
};

ThreadState& this_thread();

// Counts a span of execution on one thread.
class Nested {
 public:
  explicit Nested(int& depth) : depth_(++depth) {}
  Nested(const Nested&) = delete;
  ~Nested() { --depth_; }

 private:
  int& depth_;
};

}  // namespace layerdiff
