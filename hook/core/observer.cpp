#include "hook/core/observer.h"

#include "hook/core/hook.h"
#include "hook/core/python_frames.h"

namespace layerdiff {
namespace {

// Hides the operators that run inside it.
class OperatorSpan final : public Span {
 public:
  explicit OperatorSpan(ThreadState& thread) : nested_(thread.operator_depth) {}

  void start(const LiveOperator& op, const Origin& origin) {
    Hook::instance().with_recording([&](Recording& recording, ThreadState& thread) {
      pending_ = recording.start(thread, op, origin);
      recording_ = thread.scopes.recording;
    });
  }

  void operator_ended(const LiveOperator& op) noexcept override {
    if (!pending_) return;
    Hook::instance().with_recording([&](Recording& recording, ThreadState& thread) {
      if (thread.scopes.recording == recording_) recording.finish(std::move(*pending_), op);
    });
  }

 private:
  Nested nested_;
  std::optional<PendingOperator> pending_;
  uint64_t recording_ = 0;
};

class HousekeepingSpan final : public Span {
 public:
  explicit HousekeepingSpan(ThreadState& thread) : nested_(thread.housekeeping_depth) {}

 private:
  Nested nested_;
};

// A TorchScript call that did not pass through the shim. LibTorch's callback does not see its results.
class ScriptSpan final : public Span {
 public:
  explicit ScriptSpan(uint64_t call) : call_(call), ended_(this_thread().scopes.ended_call) {}
  ScriptSpan(const ScriptSpan&) = delete;

  // After torch::jit::fork this can be another thread, so the call's own thread closes it when it next looks.
  ~ScriptSpan() override {
    *ended_ = call_;
    Hook::instance().with_recording([](Recording&, ThreadState&) {});
  }

 private:
  uint64_t call_;
  std::shared_ptr<std::atomic<uint64_t>> ended_;
};

// Empty for an operator that is not an activation, or not in a selected run.
std::optional<Origin> find_origin(ThreadState& thread, Backend& backend) {
  const std::vector<OpenCall>& calls = thread.scopes.calls;
  if (thread.housekeeping_depth > 0 || (!calls.empty() && !calls.back().recorded)) return std::nullopt;
  Origin origin;
  origin.script_hierarchy = backend.script_hierarchy();
  if (!origin.script_hierarchy.empty()) {
    origin.lines = {backend.script_line()};
  } else if (auto caller = python_caller(!calls.empty())) {
    if (caller->housekeeping) return std::nullopt;
    origin.lines = std::move(caller->stack);
  } else {
    origin.addresses = native_stack();
  }
  return origin;
}

class HookObserver final : public Observer {
 public:
  Span* operator_started(const LiveOperator& op) noexcept override {
    Hook& hook = Hook::instance();
    ThreadState& thread = this_thread();
    // An operator's own workers start at depth 0 too.
    if (!hook.active() || thread.in_hook || thread.operator_depth > 0 ||
        hook.backend().in_parallel_region()) {
      return nullptr;
    }
    std::optional<Origin> origin;
    try {
      origin = find_origin(thread, hook.backend());
    } catch (const std::exception&) {
      origin.emplace();  // the operator still counts without its source line
    }
    auto* span = new (std::nothrow) OperatorSpan(thread);
    if (origin && span != nullptr) {
      span->start(op, *origin);
    } else {
      hook.with_recording([&](Recording& recording, ThreadState&) { recording.skip(op); });
    }
    return span;
  }

  Span* script_started(const ScriptCall& call) noexcept override {
    if (this_thread().script_depth > 0) return nullptr;
    const uint64_t number = enter_script_model(call);
    if (number == 0) return nullptr;
    this_thread().scopes.script_span = number;
    return new (std::nothrow) ScriptSpan(number);
  }

  Span* backward_started() noexcept override { return new (std::nothrow) HousekeepingSpan(this_thread()); }

  void fused_kernel_started(std::string_view name) noexcept override {
    Hook& hook = Hook::instance();
    if (!is_program_code(this_thread()) || !hook.backend().in_script()) return;
    hook.with_recording([&](Recording& recording, ThreadState&) {
      recording.note("TorchScript fused operators into " + std::string(name) +
                     ", of which only the edges are seen");
    });
  }
};

}  // namespace

Observer& observer() {
  static auto* const instance = new HookObserver;
  return *instance;
}

bool is_program_code(const ThreadState& thread) {
  return !thread.in_hook && thread.operator_depth == 0 && thread.housekeeping_depth == 0;
}

uint64_t enter_script_model(const ScriptCall& call) noexcept {
  if (call.object == nullptr || !is_program_code(this_thread())) return 0;
  if (this_thread().scopes.calls.empty() && python_caller(false).value_or(PythonCaller()).housekeeping)
    return 0;
  uint64_t number = 0;
  Hook& hook = Hook::instance();
  hook.with_recording([&](Recording& recording, ThreadState& thread) {
    if (!thread.scopes.calls.empty()) return;
    Attribution& attribution = recording.attribution();
    const ModuleId root = attribution.selects_next_run()
                              ? attribution.declare(call.object, hook.backend().script_modules(call.object))
                              : 0;
    recording.enter(thread.scopes, root, view_of(call.method), call.inputs, {{}, {}, native_stack()});
    number = thread.scopes.calls.back().scope.call;
  });
  return number;
}

}  // namespace layerdiff
