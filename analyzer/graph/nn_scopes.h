#pragma once

#include "recorder/reader.h"

namespace layerdiff {

// Completes the scopes that the hook could not know while it recorded.
//
// In a torch::nn model only the operators that read a weight, or run in one of LibTorch's own modules,
// arrive with a name. The others get theirs from their neighbours, and from the forward methods on their
// stack. Operators of a Python method that turned out to be no model call lose their run.
void infer_nn_scopes(ProcessTrace& trace);

}  // namespace layerdiff
