// Asks the interpreter where an operator was called from.
#pragma once

#include <optional>
#include <string>

#include "hook/core/interpreter.h"
#include "hook/core/sites.h"

namespace layerdiff {

struct PythonCaller {
  bool housekeeping = false;  // building, loading or printing
  SourceStack stack;          // without PyTorch's own frames
};

void watch_python_frames(std::string torch_directory);

// Takes the GIL, so the recording's lock must not be held. Empty on a thread that runs no Python.
std::optional<PythonCaller> python_caller(bool inside_module_call);

// Needs the GIL.
bool runs_forward(Object frame);

}  // namespace layerdiff
