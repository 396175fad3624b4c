// Reads TorchScript's objects and its interpreter's position.
#pragma once

#include <ATen/core/class_type.h>
#include <ATen/core/function.h>
#include <torch/csrc/jit/frontend/source_range.h>
#include <torch/csrc/jit/runtime/interpreter.h>

#include "hook/backend/values.h"

namespace layerdiff {

ScriptCall describe_script_call(std::string_view method, const auto& arguments,
                                const torch::jit::Function* function) {
  ScriptCall call{nullptr, to_text(method), {}};
  if (arguments.empty() || !arguments[0].isModule()) return call;
  call.object = &arguments[0].toObjectRef();
  for (size_t i = 1; i < arguments.size(); ++i) {
    const bool named = function != nullptr && i < function->getSchema().arguments().size();
    flatten(arguments[i], named ? function->getSchema().arguments()[i].name() : std::to_string(i - 1),
            call.inputs);
  }
  return call;
}

inline void add_script_module(const c10::ivalue::Object& object, size_t parent, const std::string& path,
                              ModuleTree& tree) {
  const auto type = object.type();
  const size_t node = tree.nodes.size();
  tree.nodes.push_back({parent, to_text(path), to_text(type->name() ? type->name()->name() : "")});
  for (size_t slot = 0; slot < std::min(type->numAttributes(), object.slots().size()); ++slot) {
    const c10::IValue& attribute = object.getSlot(slot);
    const std::string& name = type->getAttributeName(slot);
    if (attribute.isModule()) {
      add_script_module(attribute.toObjectRef(), node, dotted(path, name), tree);
    } else if (attribute.isTensor()) {
      LiveValue value = describe_value(attribute);
      if (value.kind != ValueKind::kTensor) continue;
      tree.weights.push_back({node, !type->is_parameter(slot), {to_text(name), std::move(value.tensor)}});
    }
  }
}

// The innermost line of the original Python source that is not PyTorch's own.
inline SourceLine current_script_line() {
  const auto stack = torch::jit::currentCallstack();
  for (auto entry = stack.rbegin(); entry != stack.rend(); ++entry) {
    if (!entry->range.source()) continue;
    const auto original = entry->range.findSourceRangeThatGenerated();
    const auto position = (original ? *original : entry->range).file_line_col();
    if (!position || std::get<0>(*position).find("/torch/nn/") != std::string::npos) continue;
    return {to_text(std::get<0>(*position)), to_text(entry->filename),
            static_cast<uint32_t>(std::get<1>(*position))};
  }
  return {};
}

}  // namespace layerdiff
