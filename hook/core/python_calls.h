// Follows the module calls of a Python program from beneath the interpreter, so that the program sees no
// hook, frame or profile function. Only a run's start and end, and results other than a tensor, go to Python
// code. All of it needs the GIL.
#pragma once

#include <span>

#include "hook/core/interpreter.h"
#include "hook/core/recording.h"

namespace layerdiff {

// What the Python package hands over, and keeps alive. scripts/layerdiff/torch/_calls.py describes the
// callbacks. An exception that leaves one belongs to the program.
struct PythonAdapter {
  Object call_function;   // that every call of a module goes through
  size_t function_bytes;  // of such an object
  Object tensor_type, address_name, has_function_mode, none, recursion_error;
  Object on_call, on_forward, on_return, on_operator;
};

// Returns whether this interpreter allows it.
bool watch_python_calls(const PythonAdapter& adapter);

struct RunStart {
  Object positions;  // a dict from the address of each of the model's modules to its place after `first`
  ModuleId first;
  Object module;
  Object frame;         // of a method that was called directly, and otherwise None
  bool needs_children;  // to count as a call of the model
};

void start_python_run(const RunStart& start, ModuleId module, std::string_view method,
                      std::span<const LiveNamedTensor> inputs);
// The call that is ending has returned these.
void return_from_python_call(std::span<const LiveResult> results);
// Ends the run of a method that turns out to call its own model, as `generate` does.
void yield_to_model();

// May start a run. Returns whether the operator is housekeeping.
bool place_operator_outside_run();

}  // namespace layerdiff
