// What LibTorch's callback tells of the backward pass.
#pragma once

#include <ATen/record_function.h>

#include "hook/backend/values.h"

// This header has to follow functorch's, and without the macro it includes every operator.
#define AT_PER_OPERATOR_HEADERS
#include <torch/csrc/autograd/functions/accumulate_grad.h>

namespace layerdiff {

// The engine opens one such scope round each node.
inline bool is_engine_scope(std::string_view name) {
  return name.starts_with("autograd::engine::evaluate_function");
}

inline uint64_t sequence_of(const at::RecordFunction& function) {
  return function.seqNr() < 0 ? 0 : static_cast<uint64_t>(function.seqNr()) + 1;
}

inline BackwardCall describe_node(const at::RecordFunction& function) {
  BackwardCall call{function.name(), sequence_of(function), {}};
  for (size_t index = 0; index < function.inputs().size(); ++index)
    add_named(describe_value(function.inputs()[index]), to_text(std::to_string(index)), call.gradients);
  return call;
}

// If the running node is one that adds to a leaf's gradient.
inline void tell_accumulated_gradient(Observer& observer) {
  const auto node = torch::autograd::get_current_node();
  const auto* accumulator = dynamic_cast<const torch::autograd::AccumulateGrad*>(node.get());
  if (accumulator == nullptr || !accumulator->variable.defined()) return;
  const c10::TensorImpl& leaf = *accumulator->variable.unsafeGetTensorImpl();
  if (!leaf.grad().defined()) return;
  const LiveValue parameter = describe_tensor(leaf),
                  gradient = describe_tensor(*leaf.grad().unsafeGetTensorImpl());
  if (parameter.kind == ValueKind::kTensor && gradient.kind == ValueKind::kTensor)
    observer.gradient_accumulated(parameter.tensor, gradient.tensor);
}

}  // namespace layerdiff
