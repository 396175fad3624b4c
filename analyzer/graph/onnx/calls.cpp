#include "analyzer/graph/onnx/calls.h"

#include <ranges>

#include "analyzer/graph/onnx/opening.h"
#include "common/onnx_records.h"

namespace layerdiff::onnx {
namespace {

Failure failure_at(const ProcessTrace& trace, size_t event) {
  const auto& op = std::get<Operator>(trace.events[event]);
  Failure failure{&op, std::string(trimmed(op.arguments[0].text, " \n"))};
  // The rest says where in the runtime's own source it failed.
  if (const size_t cause = failure.error.rfind(" was false. "); cause != std::string::npos)
    failure.error.erase(0, cause + sizeof " was false.");
  std::ranges::replace(failure.error, '\n', ' ');
  for (const Value& size : op.arguments[2].items) failure.declared.push_back(size.integer);
  failure.is_of_shapes =
      !failure.declared.empty() ||
      (op.scope.site != 0 &&
       std::ranges::any_of(split("shape|imension|broadcast", '|'), [&](std::string_view word) {
         return failure.error.find(word) != std::string::npos;
       }));
  if (op.scope.site != 0) failure.node_op = "onnx::" + trace.modules[op.scope.module].type;
  const auto add = [&](const Tensor& tensor) { failure.before.push_back(tensor); };
  for_each_tensor(op.arguments[1], add);
  for (const Event& earlier : std::span(trace.events).first(event) | std::views::reverse) {
    const auto* node = std::get_if<Operator>(&earlier);
    if (std::holds_alternative<Enter>(earlier) || failure.before.size() > kSearchLimit) break;
    if (node == nullptr || std::ranges::none_of(node->results, [&](const Value& it) {
          return std::ranges::count(failure.before, it.tensor) > 0;
        }))
      continue;
    for (const Value& input : node->arguments) for_each_tensor(input, add);
  }
  return failure;
}

}  // namespace

Calls::Calls(const Program& program) {
  const ProcessTrace& trace = program.trace;
  for (size_t event = 0; is_runtimes(trace) && event < trace.events.size(); ++event) {
    const auto* op = std::get_if<Operator>(&trace.events[event]);
    if (op == nullptr) continue;
    const Schema& schema = trace.schemas[op->schema];
    if (const Value* layout = find_argument(schema, *op, "has_other_layout")) {
      const Value* drift = find_argument(schema, *op, "drift");
      disagreements.push_back({drift != nullptr ? std::optional(drift->real) : std::nullopt,
                               layout->integer != 0, op->scope.run});
    } else if (schema.name == kFailure && op->arguments.size() == 3) {
      failures.push_back(failure_at(trace, event));
    } else if (schema.name == kAtLevel && op->arguments.size() == 1) {
      at_levels[op->scope.run][op->arguments[0].integer] = op;
    } else if (!op->written.empty() && op->scope.site != 0 && !schema.overload.empty() &&
               !schema.name.starts_with("aten::")) {
      opaque[schema.name] = std::ranges::count(op->arguments, "graph", &Value::text) > 0;
    }
  }
}

std::shared_ptr<Program> without_unequal_twins(const Program& program) {
  std::set<int64_t> runs;
  for (const Disagreement& it : Calls(program).disagreements) {
    if (!it.drift) runs.insert(it.run);
  }
  if (runs.empty()) return nullptr;
  ProcessTrace trace = program.trace;
  trace.events.clear();
  trace.schemas.push_back({std::string(kWholeModel), "", {{"inputs", true}, {"has_other_layout"}}});
  const Enter* call = nullptr;
  for (const Event& event : program.trace.events) {
    const auto* op = std::get_if<Operator>(&event);
    const auto* leave = std::get_if<Leave>(&event);
    if (const auto* enter = std::get_if<Enter>(&event))
      call = runs.contains(enter->scope.run) ? enter : nullptr;
    if (leave != nullptr && call != nullptr) {
      Operator whole{static_cast<SchemaId>(trace.schemas.size() - 1),
                     call->scope,
                     false,
                     {{ValueKind::kList}, {ValueKind::kBool}}};
      for (const NamedTensor& input : call->inputs)
        whole.arguments[0].items.push_back({.kind = ValueKind::kTensor, .tensor = input.tensor});
      for (const NamedTensor& output : leave->outputs) {
        whole.results.push_back({.kind = ValueKind::kTensor, .tensor = output.tensor});
        if (program.origin(program.view(output.tensor)) != kNone &&
            std::ranges::count(call->inputs, output.tensor, &NamedTensor::tensor) == 0)
          whole.written.push_back(output.tensor);
      }
      trace.events.emplace_back(std::move(whole));
    }
    if (op == nullptr || call == nullptr) trace.events.push_back(event);
  }
  return std::make_shared<Program>(std::move(trace));
}

}  // namespace layerdiff::onnx
