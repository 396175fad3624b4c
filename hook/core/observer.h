#pragma once

#include "hook/backend_api.h"
#include "hook/core/thread_state.h"

namespace layerdiff {

// Receives LibTorch's operator callbacks.
Observer& observer();

// Whether what this thread does now is the program's own doing, and not an operator's or the hook's.
bool is_program_code(const ThreadState& thread);

// Opens a call of a TorchScript model, unless the thread is in a call already. Returns its number, or 0.
uint64_t enter_script_model(const ScriptCall& call) noexcept;

}  // namespace layerdiff
