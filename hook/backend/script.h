// Reads TorchScript's objects and its interpreter's position.
#pragma once

#include <ATen/core/class_type.h>
#include <ATen/core/function.h>
#include <c10/util/ThreadLocalDebugInfo.h>
#include <torch/csrc/jit/frontend/source_range.h>
#include <torch/csrc/jit/runtime/interpreter.h>

#include <map>
#include <sstream>

#include "hook/backend/values.h"

namespace layerdiff {

ScriptCall describe_script_call(std::string_view method, const auto& arguments,
                                const torch::jit::Function* function) {
  ScriptCall call{nullptr, to_text(method), {}};
  if (arguments.empty() || !arguments[0].isModule()) return call;
  call.object = &arguments[0].toObjectRef();
  if (function == nullptr) function = arguments[0].toObjectRef().type()->findMethod(std::string(method));
  std::vector<LiveResult> values;
  for (size_t i = 1; i < arguments.size(); ++i) {
    const bool named = function != nullptr && i < function->getSchema().arguments().size();
    flatten(arguments[i], named ? function->getSchema().arguments()[i].name() : std::to_string(i - 1),
            values);
  }
  for (LiveResult& input : values) add_named(std::move(input.value), std::move(input.name), call.inputs);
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

inline bool is_torch_file(std::string_view file) { return file.find("/torch/") != std::string_view::npos; }

// A traced operator's source is a Python stack, innermost first, in lines of "file(line): function".
inline SourceLine first_program_frame(const std::string& stack) {
  std::istringstream lines(stack);
  for (std::string frame; std::getline(lines, frame);) {
    const size_t close = frame.rfind("): "), open = frame.rfind('(', close);
    if (close == std::string::npos || open == std::string::npos || is_torch_file(frame)) continue;
    return {to_text(frame.substr(0, open)), to_text(frame.substr(close + 3)),
            static_cast<uint32_t>(std::strtoul(&frame[open + 1], nullptr, 10))};
  }
  return {};
}

// The innermost line of the original Python source that is not PyTorch's own.
inline SourceLine program_line(const std::vector<torch::jit::StackEntry>& stack) {
  for (const torch::jit::StackEntry& entry : stack) {
    if (!entry.range.source()) continue;
    const torch::jit::SourceRange original = entry.range.findSourceRangeThatGenerated().value_or(entry.range);
    if (!original.source()) continue;
    const auto position = original.file_line_col();
    if (position && !is_torch_file(std::get<0>(*position))) {
      return {to_text(std::get<0>(*position)), to_text(entry.filename),
              static_cast<uint32_t>(std::get<1>(*position))};
    }
    if (original.start() != 0) continue;  // a place in scripted source, and no stack
    if (SourceLine traced = first_program_frame(original.source()->text_str().str()); traced.line != 0)
      return traced;
  }
  return {};
}

// Tracing a place back to its Python source takes far longer than a small operator.
class ScriptLines {
 public:
  const SourceLine& current() {
    const std::vector<torch::jit::StackEntry> stack = torch::jit::currentCallstack();
    key_.clear();
    for (const auto& entry : stack) key_.emplace_back(entry.range.source().get(), entry.range.start());
    const auto found = known_.find(key_);
    // A source that has been freed may have left its address to another.
    if (found != known_.end() && std::ranges::none_of(found->second.sources, &Source::expired)) {
      return *found->second.line;
    }
    if (known_.size() > kMaxPlaces) known_.clear();
    SourceLine line = program_line(stack);
    Known known{&lines_.try_emplace({line.file, line.line}, line).first->second, {}};
    for (const auto& entry : stack) {
      if (entry.range.source()) known.sources.emplace_back(entry.range.source());
    }
    return *(known_[key_] = std::move(known)).line;
  }

 private:
  static constexpr size_t kMaxPlaces = size_t{1} << 15;
  using Source = std::weak_ptr<torch::jit::Source>;
  using Key = std::vector<std::pair<const void*, size_t>>;
  struct Known {
    const SourceLine* line = nullptr;
    std::vector<Source> sources;
  };

  Key key_;
  std::map<Key, Known> known_;
  std::map<std::pair<Text, uint32_t>, SourceLine> lines_;
};

// LibTorch carries this kind of state to the threads that run forked tasks, and uses this slot only in tests.
class PassedToTasks final : public Span {
 public:
  explicit PassedToTasks(uint64_t number)
      : guard_(c10::DebugInfoKind::TEST_INFO_2, std::make_shared<Number>(number)) {}

  static uint64_t inherited() {
    const auto* found =
        dynamic_cast<Number*>(c10::ThreadLocalDebugInfo::get(c10::DebugInfoKind::TEST_INFO_2));
    return found == nullptr ? 0 : found->value;
  }

 private:
  struct Number final : c10::DebugInfoBase {
    explicit Number(uint64_t number) : value(number) {}
    uint64_t value;
  };

  c10::DebugInfoGuard guard_;
};

}  // namespace layerdiff
