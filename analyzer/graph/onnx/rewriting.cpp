#include "analyzer/graph/onnx/rewriting.h"

namespace layerdiff::onnx {

Tensor Rewriting::open(const Tensor& tensor) {
  const auto [known, is_new] = opened.try_emplace(tensor, tensor);
  if (is_new) {
    known->second.snapshot = add_tensor(tensor.geometry.dtype, {}).snapshot;
    take_values(known->second.snapshot, tensor);
  }
  return known->second;
}

// A lone number is a constant of the code, and integers are shapes and indices.
void Rewriting::declare_weight(const Tensor& tensor, const std::string& name, ModuleId module) {
  const ModuleId model = recorded.modules[module].parent != 0 ? recorded.modules[module].parent : module;
  const Geometry& geometry = tensor.geometry;
  if (model != 0 && geometry.numel() > 1 &&
      (is_inexact(geometry.dtype) || geometry.dtype == DType::kInt8 || geometry.dtype == DType::kUInt8))
    made.events.emplace_back(Parameter{model, name, false, tensor});
}

}  // namespace layerdiff::onnx
