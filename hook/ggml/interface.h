// What the shim and ggml's recorder agree on.
#pragma once

#include "hook/interposition.h"

namespace layerdiff::ggml {

enum class Interposed {
  kSchedule,       // a scheduler, a graph
  kCompute,        // a backend, a graph
  kSetCallback,    // a scheduler, the callback, its data
  kFreeScheduler,  // a scheduler
  kSetTensor,      // a tensor, the bytes, their offset and their count
  kOpenFile,       // a path, two words of settings
};

// None takes more words, or a floating-point number.
using Function = Word (*)(Word, Word, Word, Word);
using Around = Word (*)(Interposed kind, Function real, const Word* arguments);

}  // namespace layerdiff::ggml
