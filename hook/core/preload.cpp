// The core's entry point for the shim, and its side of the interposed calls.
#include <exception>
#include <utility>

#include "hook/core/compiled_model.h"
#include "hook/core/hook.h"
#include "hook/core/identity.h"
#include "hook/core/observer.h"
#include "hook/interposition.h"

namespace layerdiff {
namespace {

RecordingRequest request_from_environment() {
  return {preloaded_trace(), preloaded_recording_id(), RecordingOptions::from_environment()};
}

// A Tensor is the address of its TensorImpl.
const void* tensor_at(Word tensor) { return *static_cast<const void* const*>(tensor); }

void with_nn(const auto& action) {
  Hook::instance().with_recording(
      [&](Recording& recording, ThreadState&) { action(recording.attribution().nn()); });
}

void record_raw_access(AccessKind kind, Word tensor) {
  Hook& hook = Hook::instance();
  if (!is_program_code(this_thread()) || hook.backend().in_parallel_region()) return;
  hook.with_recording([&](Recording& recording, ThreadState& thread) {
    const LiveValue value = hook.backend().describe(tensor_at(tensor));
    if (value.kind == ValueKind::kTensor) recording.raw_access(thread.scopes, kind, value.tensor);
  });
}

class NnForward {
 public:
  explicit NnForward(Word module) { this_thread().nn_calls.push_back({module, 0}); }
  NnForward(const NnForward&) = delete;
  ~NnForward() { this_thread().nn_calls.pop_back(); }
};

class ScriptFunction {
 public:
  ScriptFunction(Word function, Word stack) : stack_(stack), nested_(this_thread().script_depth) {
    Hook& hook = Hook::instance();
    if (this_thread().script_depth > 1) return;
    ScriptCall call;
    hook.with_recording([&](Recording& recording, ThreadState& thread) {
      call = hook.backend().script_call(function, stack);
      // A method announces itself just before it gets here, where its results can be seen too.
      ThreadScopes& scopes = thread.scopes;
      if (scopes.calls.size() != 1 || scopes.calls[0].scope.call != std::exchange(scopes.announced_script, 0))
        return;
      entered_ = call.inputs.size() == scopes.announced_inputs;
      if (!entered_)
        recording.leave(scopes, Outcome::kNotACall, {});  // it had not seen the keyword arguments
    });
    entered_ = entered_ || enter_script_model(call) != 0;
    hook.with_recording([&](Recording& recording, ThreadState& thread) {
      passed_to_tasks_ = hook.backend().pass_to_tasks(recording.call_for_tasks(thread.scopes));
    });
  }
  ScriptFunction(const ScriptFunction&) = delete;

  ~ScriptFunction() {
    if (!entered_) return;
    const bool threw = std::uncaught_exceptions() > exceptions_;
    Hook& hook = Hook::instance();
    hook.with_recording([&](Recording& recording, ThreadState& thread) {
      if (threw) return recording.leave(thread.scopes, Outcome::kThrew, {});
      recording.leave(thread.scopes, Outcome::kReturned, hook.backend().script_results(stack_));
    });
  }

 private:
  Word stack_;
  Nested nested_;
  std::unique_ptr<Span> passed_to_tasks_;
  bool entered_ = false;
  int exceptions_ = std::uncaught_exceptions();
};

Word around(Interposed kind, const Word* arguments, Word (*proceed)(void*), void* call) {
  if (!Hook::instance().active()) return proceed(call);
  Word self = arguments[0];
  switch (kind) {
    case Interposed::kModuleForward: {
      const NnForward forward(self);
      return proceed(call);
    }
    case Interposed::kScriptFunction: {
      const ScriptFunction function(self, arguments[1]);
      return proceed(call);
    }
    case Interposed::kCompiledModel:
      return run_compiled_model(arguments, proceed, call);
    case Interposed::kDirectProduct:
      return run_direct_product(arguments, proceed, call);
    case Interposed::kLeaving:
      Hook::instance().stop_in_haste(self == nullptr);
      return proceed(call);
    case Interposed::kModuleMethod:
      with_nn([&](NnRegistry& nn) { nn.seen(self); });
      [[fallthrough]];
    case Interposed::kHousekeeping: {
      const Nested housekeeping(this_thread().housekeeping_depth);
      return proceed(call);
    }
    default:
      break;
  }
  Word result = proceed(call);
  if (kind == Interposed::kModuleConstructor) with_nn([&](NnRegistry& nn) { nn.constructed(self); });
  if (kind == Interposed::kRegisterTensor)
    with_nn([&](NnRegistry& nn) { nn.registered(self, tensor_at(result)); });
  if (kind == Interposed::kFromBlob) record_raw_access(AccessKind::kWrap, result);
  if (kind == Interposed::kDataPointer) record_raw_access(AccessKind::kPointer, self);
  return result;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] Around layerdiff_attach() {
  static std::atomic<bool> failed{false};
  if (failed) return nullptr;
  try {
    RecordingRequest request = request_from_environment();
    Hook::instance().load_backend();
    Hook::instance().start_on_demand(std::move(request));
    return around;
  } catch (const std::exception& error) {
    if (!failed.exchange(true)) say(std::string("not recording: ") + error.what());
    return nullptr;
  }
}

}  // namespace layerdiff
