#include "hook/core/observer.h"

#include "hook/core/hook.h"
#include "hook/core/python_frames.h"

namespace layerdiff {
namespace {

// Hides the operators that run inside it.
class OperatorSpan final : public Span {
 public:
  explicit OperatorSpan(ThreadState& thread) : nested_(thread.operator_depth) {}

  void start(const LiveOperator& op, Origin& origin) {
    Hook& hook = Hook::instance();
    hook.with_recording([&](Recording& recording, ThreadState& thread) {
      const bool in_script = !origin.script_hierarchy.empty();
      if (in_script) {
        const SourceLine& line = hook.backend().script_line();
        origin.lines[0] = {&line, line.line};
      }
      if (thread.scopes.calls.empty()) {
        recording.join_task(thread.scopes, in_script ? hook.backend().inherited_number() : 0);
      }
      pending_ = recording.start(thread, op, origin);
      recording_ = thread.scopes.recording;
      leaves_work_ = pending_ && pending_->traits->completion == Completion::kWithItsWork;
    });
  }

  void operator_ended(const LiveOperator& op) noexcept override {
    if (!pending_) return;
    std::shared_ptr<PendingWork> work;  // outlives the lock
    Hook::instance().with_recording([&](Recording& recording, ThreadState& thread) {
      if (thread.scopes.recording != recording_) return;
      if (leaves_work_) work = op.pending_work();
      if (work) thread.collectives.push_back(work);
      recording.finish(std::move(*pending_), op, work);
    });
  }

 private:
  Nested nested_;
  std::optional<PendingOperator> pending_;
  uint64_t recording_ = 0;
  bool leaves_work_ = false;
};

class BackwardSpan final : public Span {
 public:
  explicit BackwardSpan(ThreadState& thread) : nested_(thread.backward_depth) {}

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
    Hook::instance().with_recording(
        [this](Recording& recording, ThreadState&) { recording.call_ended(call_); });
  }

 private:
  uint64_t call_;
  std::shared_ptr<std::atomic<uint64_t>> ended_;
};

// Empty for an operator that is not an activation, or not in a selected run.
std::optional<Origin> find_origin(ThreadState& thread, Backend& backend) {
  const std::vector<OpenCall>& calls = thread.scopes.calls;
  if (thread.housekeeping_depth > 0 || (!calls.empty() && !calls.back().recorded)) return std::nullopt;
  if (thread.backward_depth > 0) return Origin{.is_backward = true};
  Origin origin;
  origin.script_hierarchy = backend.script_hierarchy();
  if (!origin.script_hierarchy.empty()) return origin;
  if (const auto caller = python_caller(!calls.empty())) {
    if (caller->housekeeping) return std::nullopt;
    origin.lines = caller->stack;
  } else {
    origin.is_native = true;
  }
  return origin;
}

bool is_programs_backward() {
  return this_thread().operator_depth == 0 && this_thread().housekeeping_depth == 0;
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
    if (op.has_subclass_argument()) return nullptr;  // what the subclass does with plain tensors is recorded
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
    this_thread().scopes.announced_script = number;
    this_thread().scopes.announced_inputs = call.inputs.size();
    return new (std::nothrow) ScriptSpan(number);
  }

  Span* backward_started() noexcept override { return new (std::nothrow) BackwardSpan(this_thread()); }

  void node_started(const BackwardCall& call) noexcept override {
    if (!is_programs_backward()) return;
    Hook::instance().with_recording(
        [&](Recording& recording, ThreadState& thread) { recording.start_node(thread.scopes, call); });
  }

  void gradient_accumulated(const LiveTensor& parameter, const LiveTensor& gradient) noexcept override {
    if (!is_programs_backward()) return;
    Hook::instance().with_recording([&](Recording& recording, ThreadState& thread) {
      recording.add_gradient(thread.scopes, parameter, gradient);
    });
  }

  void fused_kernel_started(std::string_view name) noexcept override {
    Hook& hook = Hook::instance();
    if (!is_program_code(this_thread())) return;
    hook.with_recording([&](Recording& recording, ThreadState&) {
      if (hook.backend().script_hierarchy().empty()) return;
      recording.note("TorchScript fused operators into " + std::string(name) +
                     ", of which only the edges are seen");
    });
  }

  void device_in_use() noexcept override { Hook::finish_before_earlier_exit_handlers(); }
};

}  // namespace

Observer& observer() {
  static auto* const instance = new HookObserver;
  return *instance;
}

bool is_program_code(const ThreadState& thread) {
  return !thread.in_hook && thread.operator_depth == 0 && thread.housekeeping_depth == 0 &&
         thread.backward_depth == 0;
}

uint64_t enter_script_model(const ScriptCall& call) noexcept {
  if (call.object == nullptr || !is_program_code(this_thread())) return 0;
  if (this_thread().scopes.calls.empty() && python_caller(false).value_or(PythonCaller()).housekeeping)
    return 0;
  uint64_t number = 0;
  Hook& hook = Hook::instance();
  hook.with_recording([&](Recording& recording, ThreadState& thread) {
    if (!thread.scopes.calls.empty()) return;
    // A forked task announces itself as a model would.
    recording.join_task(thread.scopes, hook.backend().inherited_number());
    if (thread.scopes.forked_from) return;
    Attribution& attribution = recording.attribution();
    const ModuleId root = attribution.selects_next_run()
                              ? attribution.declare(call.object, hook.backend().script_modules(call.object))
                              : 0;
    recording.enter(thread.scopes, root, view_of(call.method), call.inputs, {.is_native = true});
    number = thread.scopes.calls.back().scope.call;
  });
  return number;
}

}  // namespace layerdiff
