// Runs one recorded operator on the values that its step now holds, with the draws that it had.
#pragma once

#include "analyzer/system/lazy_engine.h"
#include "analyzer/training/step.h"
#include "recorder/error.h"

namespace layerdiff {

// The doubt that follows has the words.
[[noreturn]] inline void cannot_run() { throw Error(""); }

// The tensors that an operator returns or writes, in the engine's order.
std::vector<Tensor> outputs_of(const Operator& op);

// Both throw std::runtime_error for an operator that cannot be run.
std::vector<Array> results_of(const TrainingStep& step, const Operator& op, LazyEngine& engine);
// From the gradients of its outputs, of which some may have no data, to those of its tracked operands.
std::vector<std::pair<Tensor, Array>> pulled_back(const TrainingStep& step, const Operator& op,
                                                  std::span<const Array> gradients, LazyEngine& engine,
                                                  bool in_float32);

}  // namespace layerdiff
