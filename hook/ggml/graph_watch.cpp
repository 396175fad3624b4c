#include "hook/ggml/graph_watch.h"

#include <utility>

#include "common/one_of.h"
#include "recorder/error.h"

namespace layerdiff::ggml {

GraphWatch::GraphWatch(const Library& ggml, Recorder& recorder, void* graph, int64_t run)
    : ggml_(ggml), recorder_(recorder), record_{run} {
  for (int index = 0; index < ggml.node_count(graph); ++index) {
    const LiveTensor& node = *nodes_.emplace_back(ggml.node(graph, index));
    selects_nodes_ |= (node.flags & LiveTensor::kComputed) != 0;
    require_readable(node);
  }
  nodes_left_ = std::ranges::count_if(nodes_, [&](const LiveTensor* node) { return computes(*node); });
}

// A device fuses nodes, so it would give other results for one at a time.
void GraphWatch::require_readable(const LiveTensor& tensor) const {
  const LiveTensor& root = tensor.root();
  if (ggml_.is_in_memory(root) || ggml_.is_repacked(root)) return;
  throw Error(std::string("ggml computes on ") + ggml_.buffer_name(root.buffer) +
              ", and only the processor can be recorded; pass --device none to llama.cpp, or --no-gpu to "
              "whisper.cpp");
}

bool GraphWatch::computes(const LiveTensor& node) const {
  return !node.is_empty() && (!selects_nodes_ || (node.flags & LiveTensor::kComputed) != 0) &&
         !is_one_of(ggml_.op_name(&node), {"NONE", "VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE"});
}

Value GraphWatch::view_of(const LiveTensor& tensor, Value root) const {
  if (root.kind != ValueKind::kTensor) return root;
  const uint64_t bytes = root.tensor.geometry.dense_bytes();
  root.tensor.geometry = geometry_of(ggml_, tensor);
  return root.tensor.geometry.fits(bytes) ? root : Value{.kind = ValueKind::kOpaque, .text = "a view"};
}

// Of what outlives the graph, such as a cache, only the part that is read is stored, and each time anew.
Value GraphWatch::read(const LiveTensor& tensor) {
  require_readable(tensor);
  const LiveTensor& root = tensor.root();
  if (!held_.contains(&root)) {
    if (ggml_.is_weight(root) || ggml_.is_repacked(root)) {
      held_[&root] = recorder_.weight(ggml_, root);
    } else {
      const bool is_input = (root.flags & LiveTensor::kInput) != 0;
      const LiveTensor& part = is_input ? root : tensor;
      Value value = recorder_.store(ggml_, part, SnapshotOrigin::kFirstSeen);
      record_.entries.push_back(recorder_.leaf(ggml_, part, is_input ? Role::kInput : Role::kState, value));
      if (!is_input) return value;
      if (value.kind == ValueKind::kTensor) record_.inputs.push_back({root.name, value.tensor});
      held_[&root] = std::move(value);
    }
  }
  return view_of(tensor, held_[&root]);
}

void GraphWatch::before(const LiveTensor& node) {
  require_readable(node);
  const std::string op = ggml_.op_name(&node);
  next_ = {std::string(kNamespace) + op, node.name};
  // The further sources of these two are their destination.
  size_t count = op == "CPY" ? 1 : op == "SET_ROWS" ? 2 : node.sources.size();
  while (count > 0 && node.sources[count - 1] == nullptr) --count;
  for (size_t index = 0; index < count; ++index) {
    const LiveTensor* source = node.sources[index];
    next_.arguments.emplace_back(std::to_string(index), source != nullptr ? read(*source) : Value());
  }
  Value& parameters = next_.arguments.emplace_back("parameters", Value{ValueKind::kList}).second;
  for (const int32_t word : node.parameters) parameters.items.push_back({ValueKind::kInt, word});
  while (!parameters.items.empty() && parameters.items.back().integer == 0) parameters.items.pop_back();
}

void GraphWatch::after(const LiveTensor& node) {
  const LiveTensor& root = node.root();
  held_.erase(&root);
  // The result of SET_ROWS is a whole cache.
  if (!next_.op.ends_with("::SET_ROWS")) {
    const bool is_selected = recorder_.options().selects_module(node.name) || &node == nodes_.back();
    next_.result = recorder_.store(ggml_, node, SnapshotOrigin::kOperator, is_selected);
    if (ggml_.is_contiguous(&node) && ggml_.byte_count(&node) == ggml_.byte_count(&root))
      held_[&root] = *next_.result;
  }
  if (!held_.contains(&root) || root.op == 0 || ggml_.traits(node.type)->is_quantized)
    recorder_.add_place(ggml_, node, next_);
  record_.entries.push_back(std::move(next_));
  --nodes_left_;
}

GraphRecord GraphWatch::finish(bool has_failed) && {
  record_.has_failed = has_failed || nodes_left_ > 0;
  for (const LiveTensor* node : nodes_) {
    const auto held = held_.find(&node->root());
    const bool is_output = node == nodes_.back() || (node->flags & LiveTensor::kOutput) != 0;
    if (record_.has_failed || !is_output || held == held_.end() || node->is_empty()) continue;
    if (const Value value = view_of(*node, held->second); value.kind == ValueKind::kTensor)
      record_.outputs.push_back({node->name, value.tensor});
  }
  return std::move(record_);
}

}  // namespace layerdiff::ggml
