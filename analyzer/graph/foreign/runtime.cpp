#include "analyzer/graph/foreign/runtime.h"

#include <algorithm>

#include "analyzer/graph/ggml/opening.h"
#include "analyzer/graph/onnx/opening.h"
#include "common/ggml_records.h"
#include "common/onnx_records.h"

namespace layerdiff::foreign {
namespace {

constexpr const char* kOpened = "opened";

constexpr Runtime kRuntimes[]{
    {"ONNX Runtime", "an ONNX model", onnx::kRuntimeProperty, onnx::open_nodes, true},
    {"ggml", "a ggml model", ggml::kRuntimeProperty, ggml::open_nodes},
};

const Operator* operator_at(const ProcessTrace& trace, size_t event, SiteId site) {
  const auto* op = event < trace.events.size() ? std::get_if<Operator>(&trace.events[event]) : nullptr;
  return op != nullptr && op->scope.site == site ? op : nullptr;
}

}  // namespace

const Runtime* runtime_of(const ProcessTrace& trace) {
  const auto* found = std::ranges::find_if(
      kRuntimes, [&](const Runtime& it) { return trace.properties.contains(it.property); });
  return found == std::end(kRuntimes) ? nullptr : found;
}

ProcessTrace with_nodes_opened(ProcessTrace trace) {
  const Runtime* runtime = runtime_of(trace);
  if (runtime != nullptr && trace.properties.try_emplace(kOpened).second) runtime->open_nodes(trace);
  return trace;
}

const Operator* node_at(const ProcessTrace& trace, size_t event) {
  const auto* step = runtime_of(trace) != nullptr ? std::get_if<Operator>(&trace.events[event]) : nullptr;
  for (; step != nullptr && step->scope.site != 0 && event < trace.events.size(); ++event) {
    const auto* op = std::get_if<Operator>(&trace.events[event]);
    if (op != nullptr && op->scope.site != step->scope.site) break;
    if (op != nullptr && op->written.empty() && !trace.schemas[op->schema].name.starts_with("aten::"))
      return op;
  }
  return nullptr;
}

const Operator* whole_node_at(const ProcessTrace& trace, size_t event) {
  const Operator* node = node_at(trace, event);
  return node != nullptr && operator_at(trace, event + 1, node->scope.site) == node &&
                 operator_at(trace, event - 1, node->scope.site) == nullptr
             ? node
             : nullptr;
}

size_t start_of_node(const ProcessTrace& trace, size_t event) {
  const auto* step = runtime_of(trace) != nullptr ? std::get_if<Operator>(&trace.events[event]) : nullptr;
  while (step != nullptr && operator_at(trace, event - 1, step->scope.site) != nullptr) --event;
  return event;
}

}  // namespace layerdiff::foreign
