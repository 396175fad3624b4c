// Asks the interpreter, through its stable ABI, where an operator was called from.
#pragma once

#include <optional>
#include <string>

#include "hook/core/sites.h"

namespace layerdiff {

struct PythonCaller {
  bool housekeeping = false;  // building, loading or printing
  SourceStack stack;          // without PyTorch's own frames
};

// `on_unscoped_operator` is a callable that the caller keeps alive. It may open a module call, and returns
// whether the operator is housekeeping.
void watch_python_frames(void* on_unscoped_operator, std::string torch_directory);

// Takes the GIL, so the recording's lock must not be held. Empty on a thread that runs no Python.
std::optional<PythonCaller> python_caller(bool inside_module_call);

}  // namespace layerdiff
