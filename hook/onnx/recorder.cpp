#include "hook/onnx/recorder.h"

#include <ranges>

#include "common/onnx_records.h"

namespace layerdiff::onnx {
namespace {

constexpr size_t kLatestOutputs = 1024;  // a decoder's cache has a few for each layer

Value opaque(const std::string& what) { return {.kind = ValueKind::kOpaque, .text = what}; }

Value list(std::vector<Value> items) { return {.kind = ValueKind::kList, .items = std::move(items)}; }

Operator writing(const Scope& scope, std::vector<Value> results) {
  Operator op{.scope = scope, .results = std::move(results)};
  for (const Value& result : op.results) {
    if (result.kind == ValueKind::kTensor) op.written.push_back(result.tensor);
  }
  return op;
}

bool fits(const Shape& given, const Shape& declared) {
  return std::ranges::equal(given, declared,
                            [](int64_t size, int64_t own) { return own < 0 || own == size; });
}

}  // namespace

Recorder::Recorder(TraceRequest request) : CallTrace(std::move(request), kRuntimeProperty) {}

StoredValue Recorder::store(const LiveValue& value) {
  return {value.name, value.unreadable, Geometry::contiguous(value.dtype, value.shape),
          store_pieces(value.data != nullptr ? value.bytes() : Bytes(), value.dtype)};
}

void Recorder::forget(const Twin& twin) {
  const std::scoped_lock lock(mutex_);
  declared_.erase(twin.id);
}

Value Recorder::add_value(const StoredValue& value, SnapshotOrigin origin) {
  if (!value.unreadable.empty()) return opaque(value.unreadable);
  return {.kind = ValueKind::kTensor, .tensor = add_tensor(value.geometry, value.pieces, origin)};
}

// A host hands a cache or an encoder's result on to a later call, by a way that is not seen.
Value Recorder::add_input(const StoredValue& value) {
  for (const auto& [output, recorded] : latest_outputs_ | std::views::reverse) {
    if (output.is_same_as(value)) return recorded;
  }
  return add_value(value, SnapshotOrigin::kFirstSeen);
}

const Recorder::Declared& Recorder::declared(const Twin& twin) {
  const auto [known, is_new] = declared_.try_emplace(twin.id);
  Declared& it = known->second;
  if (!is_new) return it;
  writer_.add(Module{0, "", twin.path.empty() ? "ONNX model" : twin.path.filename().string()});
  it.model = ++module_count_;
  if (!twin.graph) return it;
  for (const LiveValue& initializer : twin.graph->initializers) {
    const Value value = add_value(store(initializer), SnapshotOrigin::kFirstSeen);
    if (value.kind == ValueKind::kTensor)
      writer_.add(Parameter{it.model, initializer.name, false, value.tensor});
    it.initializers[initializer.name] = value;
    twin.graph->drop_pages();
  }
  for (const Node& node : twin.graph->nodes) {
    writer_.add(Module{it.model, node.name, node.op});
    writer_.add(Site{0, twin.path.string(), node.name});
    Declared::Place& place = it.nodes.emplace_back(Declared::Place{++module_count_, ++site_count_});
    for (const Attribute& attribute : node.attributes)
      place.attributes.push_back(attribute.tensor
                                     ? add_value(store(*attribute.tensor), SnapshotOrigin::kFirstSeen)
                                     : attribute.value);
  }
  return it;
}

void Recorder::add_nodes(const Twin& twin, const CallRecord& call, const Scope& scope, Values& values) {
  if (!twin.graph) return;
  std::unordered_map<std::string_view, const StoredValue*> results;
  for (const StoredValue& result : call.results) results[result.name] = &result;
  const auto has_run = [&](const std::string& output) { return results.contains(output); };
  auto place = declared(twin).nodes.begin();
  for (const Node& node : twin.graph->nodes) {
    const auto& [module, site, attributes] = *place++;
    if (std::ranges::none_of(node.outputs, has_run)) continue;
    Arguments arguments;
    for (const std::string& input : node.inputs) {
      arguments.emplace_back(
          std::to_string(arguments.size()),
          input.empty() ? Value() : values.try_emplace(input, opaque("a sparse tensor")).first->second);
    }
    for (size_t index = 0; index < attributes.size(); ++index)
      arguments.emplace_back(node.attributes[index].name, attributes[index]);
    std::vector<Value> outputs;
    outputs.reserve(node.outputs.size());
    for (const std::string& output : node.outputs)
      outputs.push_back(has_run(output)
                            ? values[output] = add_value(*results[output], SnapshotOrigin::kOperator)
                            : Value());
    add_operator(node.domain + "::" + node.op, std::to_string(node.opset), arguments,
                 writing({scope.thread, scope.run, module, 0, site}, std::move(outputs)));
  }
}

void Recorder::add_failure(const Twin& twin, const CallRecord& call, Scope scope, const Values& values) {
  std::vector<Value> read, sizes;
  if (twin.graph && call.failed_node != nullptr) {
    const Declared::Place& place = declared(twin).nodes[call.failed_node - twin.graph->nodes.data()];
    std::tie(scope.module, scope.site) = std::pair(place.module, place.site);
    for (const std::string& input : call.failed_node->inputs)
      read.push_back(values.contains(input) ? values.at(input) : Value());
  }
  for (const StoredValue& input : call.inputs) {
    if (!twin.graph || !twin.graph->input_shapes.contains(input.name) || !read.empty()) continue;
    const Shape& shape = twin.graph->input_shapes.at(input.name);
    if (!input.unreadable.empty() || fits(input.geometry.shape, shape)) continue;
    read = {values.at(input.name)};
    for (const int64_t size : shape) sizes.push_back({ValueKind::kInt, size});
  }
  add_operator(std::string(kFailure), "",
               {{"error", {.kind = ValueKind::kString, .text = call.error.value_or("")}},
                {"inputs", list(read)},
                {"shape", list(sizes)}},
               {.scope = scope, .threw = true});
}

std::vector<Value> Recorder::add_outputs(const Twin& twin, const CallRecord& call, const Scope& scope,
                                         Values& values) {
  std::vector<Value> outputs, inputs;
  for (const StoredValue& output : call.outputs) {
    const auto is_its = [&](const StoredValue& it) { return it.name == output.name; };
    const auto own = std::ranges::find_if(call.results, is_its);
    // One that no node computes is an input or a constant.
    if (call.has_nodes && values.contains(output.name) &&
        (own == call.results.end() || own->is_same_as(output))) {
      outputs.push_back(values[output.name]);
      continue;
    }
    outputs.push_back(add_value(output, SnapshotOrigin::kOperator));
    if (!call.has_nodes) continue;
    add_operator(
        std::string(kHostOutput), "",
        {{"0", values[output.name]}, {"has_other_layout", {ValueKind::kBool, twin.has_other_layout ? 1 : 0}}},
        writing(scope, {outputs.back()}));
  }
  if (call.has_nodes) return outputs;
  inputs.reserve(call.inputs.size());
  for (const StoredValue& input : call.inputs) inputs.push_back(values[input.name]);
  add_operator(std::string(kWholeModel), "", {{"inputs", list(inputs)}}, writing(scope, outputs));
  return outputs;
}

void Recorder::write(const Twin& twin, const CallRecord& call) {
  const std::scoped_lock lock(mutex_);
  const Declared& model = declared(twin);
  const Scope scope = scope_of(call.run, model.model);
  Values values = model.initializers;
  Enter enter{scope, "run"};
  for (const StoredValue& input : call.inputs) {
    const Value& value = values[input.name] = add_input(input);
    if (value.kind == ValueKind::kTensor) enter.inputs.push_back({input.name, value.tensor});
  }
  writer_.add(enter);
  if (call.has_nodes) add_nodes(twin, call, scope, values);
  if (call.error) add_failure(twin, call, scope, values);

  Leave leave{scope.call, call.error ? Outcome::kThrew : Outcome::kReturned};
  const std::vector<Value> outputs =
      call.error ? std::vector<Value>() : add_outputs(twin, call, scope, values);
  for (size_t index = 0; index < outputs.size(); ++index) {
    const StoredValue& output = call.outputs[index];
    if (outputs[index].kind != ValueKind::kTensor) {
      writer_.add(Unread{scope.call, output.name, output.unreadable});
      continue;
    }
    leave.outputs.push_back({output.name, outputs[index].tensor});
    if (!is_inexact(output.geometry.dtype) || output.geometry.numel() < 2) continue;
    if (latest_outputs_.size() == kLatestOutputs) latest_outputs_.pop_front();
    latest_outputs_.emplace_back(output, outputs[index]);
  }
  for (const auto& [level, others] : call.at_levels) {
    Operator op{.scope = scope};
    for (const StoredValue& other : others) {
      if (other.unreadable.empty()) op.results.push_back(add_value(other, SnapshotOrigin::kFirstSeen));
    }
    add_operator(std::string(kAtLevel), "", {{"level", {ValueKind::kInt, static_cast<int64_t>(level)}}},
                 std::move(op));
  }
  end_call(leave);
}

}  // namespace layerdiff::onnx
