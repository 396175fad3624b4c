#include "hook/core/python_calls.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "hook/core/hook.h"
#include "hook/core/python_frames.h"

namespace layerdiff {
namespace {

constexpr int kCallEvent = 0, kReturnEvent = 3;   // PyTrace_CALL and PyTrace_RETURN
constexpr size_t kArgumentCount = SIZE_MAX >> 1;  // the other bit of a vectorcall's count is a flag

PythonAdapter adapter;
Vectorcall call_unwatched = nullptr;

// A thread's call of a model. It holds no reference to the module or the frame, which outlive it.
struct PythonRun : RunStart {
  uint64_t epoch = 0, number = 0;
  int open_children = 0;
  bool has_children = false;
  bool is_profiled = true;  // since the last look; the program may have put its own profiler in our place

  bool is_method() const { return frame != adapter.none; }
};

struct PythonThread {
  std::optional<PythonRun> run;
  uint64_t run_count = 0;
  bool is_in_callback = false, has_returned = false;

  bool is_in(uint64_t number) const {
    return run && run->number == number && run->epoch == Hook::instance().epoch();
  }
};

thread_local PythonThread python_thread;

// Null, with an exception set, if that is the program's: a signal handler has run in the callback.
Object call_back(Object callback, auto... arguments) {
  const Interpreter& interpreter = python();
  python_thread.is_in_callback = true;
  if (interpreter.suspend_tracing) interpreter.suspend_tracing(interpreter.thread_state());
  Object result = interpreter.call(callback, (arguments != nullptr ? arguments : adapter.none)..., nullptr);
  if (interpreter.resume_tracing) interpreter.resume_tracing(interpreter.thread_state());
  python_thread.is_in_callback = false;
  if (result != nullptr || interpreter.error_is(adapter.recursion_error) == 0) return result;
  interpreter.clear_error();
  Hook::instance().abandon("the program is at Python's recursion limit");
  interpreter.retain(adapter.none);
  return adapter.none;
}

bool succeeds(Object callback, auto... arguments) {
  Object result = call_back(callback, arguments...);
  python().release(result);
  return result != nullptr;
}

void leave_call(Outcome outcome, std::span<const LiveResult> results = {}) {
  Hook::instance().with_recording(
      [&](Recording& recording, ThreadState& thread) { recording.leave(thread.scopes, outcome, results); });
}

// Null unless it is a plain tensor, and asking for its address runs none of the program's code.
const void* plain_tensor(Object value) {
  const Interpreter& interpreter = python();
  Object type = interpreter.type_of(value);
  interpreter.release(type);
  if (type != adapter.tensor_type) return nullptr;
  Object has_mode = interpreter.call(adapter.has_function_mode, nullptr);
  Object number = has_mode != nullptr && interpreter.is_true(has_mode) == 0
                      ? interpreter.attribute(value, adapter.address_name)
                      : nullptr;
  const void* address = number != nullptr ? interpreter.to_address(number) : nullptr;
  if (address == nullptr) interpreter.clear_error();
  interpreter.release(has_mode);
  interpreter.release(number);
  return address;
}

// `result` is null if the call has raised. False if the program is to get an exception in the result's place.
bool end_call(Object result, Object ends_run) {
  if (result == nullptr) {
    leave_call(Outcome::kThrew);
    return true;
  }
  if (const void* tensor = plain_tensor(result)) {
    Hook::instance().with_recording([&](Recording& recording, ThreadState& thread) {
      const LiveResult only{{}, Hook::instance().backend().describe(tensor)};
      recording.leave(thread.scopes, Outcome::kReturned, {&only, 1});
    });
    return true;
  }
  python_thread.has_returned = false;
  const bool goes_on = succeeds(adapter.on_return, result, ends_run);
  if (!python_thread.has_returned) leave_call(goes_on ? Outcome::kOutputsUnseen : Outcome::kThrew);
  return goes_on;
}

PythonRun take_run() {
  const PythonRun run = std::exchange(python_thread.run, std::nullopt).value_or(PythonRun());
  python().release(run.positions);
  return run;
}

// Python may run audit hooks for this, and those must not find an exception set.
void stop_profiling() {
  Object type = nullptr, value = nullptr, traceback = nullptr;
  python().fetch_error(&type, &value, &traceback);
  python().set_profile(nullptr, nullptr);
  python().restore_error(type, value, traceback);
}

// Nothing else sees a method return that was called directly.
int follow_method(Object, Object frame, int event, Object result) {
  PythonThread& thread = python_thread;
  if (thread.is_in_callback) return 0;
  if (!thread.run || !thread.run->is_method() || !thread.is_in(thread.run->number)) {
    stop_profiling();
    return 0;
  }
  PythonRun& run = *thread.run;
  run.is_profiled = true;
  if (event == kCallEvent && run.open_children == 0 && !runs_forward(run.frame) && runs_forward(frame))
    return succeeds(adapter.on_forward, frame, run.frame) ? 0 : -1;
  if (event != kReturnEvent || frame != run.frame) return 0;
  const PythonRun ended = take_run();
  stop_profiling();
  if (ended.needs_children && !ended.has_children) {
    leave_call(Outcome::kNotACall);
  } else if (result == adapter.none || (result != nullptr && ended.first == 0)) {
    leave_call(Outcome::kOutputsUnseen);
  } else if (!end_call(result, ended.module)) {
    return -1;
  }
  return 0;
}

struct ModuleCall {
  Object function;
  const Object* arguments;  // the module first
  size_t count;
  Object keywords;

  Object proceed() const { return call_unwatched(function, arguments, count, keywords); }

  Object as_tuple() const {
    const auto size = static_cast<ptrdiff_t>(count & kArgumentCount) +
                      (keywords != nullptr ? python().tuple_size(keywords) : 0);
    Object tuple = python().new_tuple(size);
    for (ptrdiff_t index = 0; tuple != nullptr && index < size; ++index) {
      python().retain(arguments[index]);
      python().set_tuple_item(tuple, index, arguments[index]);
    }
    return tuple;
  }
};

Object unless_interrupted(Object result, bool goes_on) {
  if (goes_on) return result;
  python().release(result);
  return nullptr;
}

// 0 for a module that is no part of the model, and in a run that is not selected.
ModuleId id_in(const PythonRun& run, Object module) {
  if (run.first == 0) return 0;
  Object key = python().from_address(module);
  Object position = key != nullptr ? python().dict_item(run.positions, key) : nullptr;
  python().release(key);
  return position != nullptr ? run.first + static_cast<ModuleId>(python().to_long(position)) : 0;
}

// No destructor may be pending while a call proceeds: Python ends a daemon thread by unwinding it.
Object call_in_run(PythonRun& run, const ModuleCall& call) {
  const uint64_t number = run.number;
  const ModuleId module = id_in(run, call.arguments[0]);
  run.has_children = true;
  ++run.open_children;
  if (module != 0) {
    Hook::instance().with_recording([&](Recording& recording, ThreadState& thread) {
      recording.enter(thread.scopes, module, "forward", {}, {});
    });
  }
  Object result = call.proceed();
  if (!python_thread.is_in(number)) return result;
  --run.open_children;
  return unless_interrupted(result, module == 0 || end_call(result, nullptr));
}

Object call_outside_run(const ModuleCall& call, Object driver) {
  PythonThread& thread = python_thread;
  Object arguments = call.as_tuple();
  const bool goes_on = arguments != nullptr &&
                       succeeds(adapter.on_call, python().current_frame(), arguments, call.keywords, driver);
  python().release(arguments);
  if (!thread.run) return goes_on ? call.proceed() : nullptr;
  if (thread.run->is_method()) return goes_on ? call_in_run(*thread.run, call) : nullptr;
  const uint64_t number = thread.run->number;
  Object result = goes_on ? call.proceed() : nullptr;
  if (!thread.is_in(number)) return result;
  const PythonRun ended = take_run();
  if (ended.first != 0) return unless_interrupted(result, end_call(result, ended.module));
  leave_call(Outcome::kOutputsUnseen);
  return result;
}

Object call_module(Object function, const Object* arguments, size_t count, Object keywords) {
  const ModuleCall call{function, arguments, count, keywords};
  PythonThread& thread = python_thread;
  if (!Hook::instance().active() || thread.is_in_callback || (count & kArgumentCount) == 0)
    return call.proceed();
  if (thread.run && !thread.is_in(thread.run->number)) take_run();
  if (!thread.run) return call_outside_run(call, nullptr);
  PythonRun& run = *thread.run;
  if (!run.is_method() || run.open_children > 0) return call_in_run(run, call);
  if (!std::exchange(run.is_profiled, false)) {
    take_run();
    leave_call(Outcome::kOutputsUnseen);
    return call_outside_run(call, nullptr);
  }
  if (run.module != arguments[0]) return call_in_run(run, call);
  Object driver = run.frame;
  yield_to_model();
  return call_outside_run(call, driver);
}

// An exception cannot pass through LibTorch, so it is raised when the interpreter next runs.
void raise_after_operator() {
  using Raised = std::array<Object, 3>;
  auto raised = std::make_unique<Raised>();
  auto& [type, value, traceback] = *raised;
  python().fetch_error(&type, &value, &traceback);
  const auto raise = [](void* kept) {
    const std::unique_ptr<Raised> again(static_cast<Raised*>(kept));
    python().restore_error((*again)[0], (*again)[1], (*again)[2]);
    return -1;
  };
  if (::syscall(SYS_gettid) == ::getpid() && python().call_in_main_thread(+raise, raised.get()) == 0) {
    std::ignore = raised.release();
    return;
  }
  python().raise_in_thread(python().thread_id(), type);
  for (Object part : *raised) python().release(part);
}

}  // namespace

bool watch_python_calls(const PythonAdapter& given) {
  adapter = given;
  const Interpreter& interpreter = python();
  if (interpreter.set_vectorcall) {
    call_unwatched = interpreter.vectorcall_of(adapter.call_function);
    interpreter.set_vectorcall(adapter.call_function, &call_module);
    return true;
  }
  // Older interpreters have the same field, and no function that sets it.
  call_unwatched = interpreter.run_function.address();
  const std::span fields(static_cast<Vectorcall*>(adapter.call_function),
                         adapter.function_bytes / sizeof(Vectorcall));
  const auto field = std::ranges::find(fields, call_unwatched);
  if (call_unwatched == nullptr || field == fields.end()) return false;
  *field = &call_module;
  return true;
}

void start_python_run(const RunStart& start, ModuleId module, std::string_view method,
                      std::span<const LiveNamedTensor> inputs) {
  PythonThread& own = python_thread;
  take_run();
  Hook& hook = Hook::instance();
  hook.with_recording([&](Recording& recording, ThreadState& thread) {
    recording.enter(thread.scopes, module, method, inputs, {});
    python().retain(start.positions);
    own.run = {start, hook.epoch(), ++own.run_count};
  });
  if (own.run && own.run->is_method()) python().set_profile(&follow_method, nullptr);
}

void return_from_python_call(std::span<const LiveResult> results) {
  python_thread.has_returned = true;
  leave_call(Outcome::kReturned, results);
}

void yield_to_model() {
  stop_profiling();
  leave_call(take_run().has_children ? Outcome::kOutputsUnseen : Outcome::kNotACall);
}

bool place_operator_outside_run() {
  if (python_thread.is_in_callback) return true;
  Object result = call_back(adapter.on_operator, python().current_frame());
  if (result == nullptr) raise_after_operator();
  const bool is_housekeeping = result != nullptr && python().is_true(result) == 1;
  python().release(result);
  return is_housekeeping;
}

}  // namespace layerdiff
