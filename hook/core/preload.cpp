// The core's entry point for the shim, and its side of the interposed calls.
#include <unistd.h>

#include <cstdlib>
#include <exception>
#include <fstream>
#include <iterator>
#include <sstream>

#include "hook/core/hook.h"
#include "hook/core/observer.h"
#include "hook/interposition.h"

namespace layerdiff {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string process_file(const std::string& pid, const char* name) {
  std::ostringstream contents;
  contents << std::ifstream("/proc/" + pid + "/" + name).rdbuf();
  return contents.str();
}

// With LD_PRELOAD alone, a recording is the tree of processes that were started with this LAYERDIFF_OUT.
std::string recording_id() {
  if (std::string given = variable("LAYERDIFF_RECORDING"); !given.empty()) return given;
  const std::string setting = "LAYERDIFF_OUT=" + variable("LAYERDIFF_OUT") + '\0';
  std::string id;
  for (std::string pid = std::to_string(::getpid());
       id.empty() || process_file(pid, "environ").find(setting) != std::string::npos;) {
    // proc_pid_stat(5): after the name come the state, the parent, and 17 fields before the start time.
    const std::string status = process_file(pid, "stat");
    std::istringstream stream(status.substr(status.rfind(')') + 1));
    std::vector<std::string> fields(std::istream_iterator<std::string>(stream), {});
    fields.resize(20);
    id = pid + "@" + fields[19];
    pid = fields[1];
  }
  return id;
}

RecordingRequest request_from_environment() {
  std::string trace = variable("LAYERDIFF_OUT");
  if (trace.empty()) {
    trace = "layerdiff-" + std::string(program_invocation_short_name) + "-" + std::to_string(::getpid());
  }
  return {std::filesystem::absolute(trace),
          recording_id(),
          {variable("LAYERDIFF_MODULES"), variable("LAYERDIFF_RUNS"), variable("LAYERDIFF_MAX_SIZE")}};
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
    ScriptCall call;
    if (this_thread().script_depth == 1) {
      hook.with_recording([&](Recording& recording, ThreadState& thread) {
        call = hook.backend().script_call(function, stack);
        // A method announces itself just before it gets here, where its results can be seen too.
        const std::vector<OpenCall>& open = thread.scopes.calls;
        if (open.size() == 1 && open[0].scope.call == thread.scopes.script_span &&
            !hook.backend().in_script()) {
          recording.leave(thread.scopes, Outcome::kNotACall, {});
        }
      });
    }
    entered_ = enter_script_model(call) != 0;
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
