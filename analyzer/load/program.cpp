#include "analyzer/load/program.h"

#include <algorithm>

#include "analyzer/load/calls.h"
#include "analyzer/load/nn_scopes.h"
#include "analyzer/load/stored_values.h"

namespace layerdiff {
namespace {

bool may_overlap(const Geometry& a, const Geometry& b) {
  return a.span().begin < b.span().end && b.span().begin < a.span().end;
}

}  // namespace

bool covers(const Geometry& written, const Geometry& read) {
  const ByteRange outer = written.span(), inner = read.span();
  return written == read ||
         (written.dense_bytes() == outer.size() && outer.begin <= inner.begin && inner.end <= outer.end);
}

bool Step::has_weights() const { return std::ranges::any_of(operands, &Operand::is_weight); }

const Operand* find_bias(const Step& step) {
  const auto found = std::ranges::find_if(step.operands, [&](const Operand& operand) {
    return step.argument_name(operand) == (step.schema->name == "aten::addmm" ? "self" : "bias");
  });
  return found == step.operands.end() ? nullptr : &*found;
}

Program::Program(ProcessTrace recorded)
    : trace(std::move(recorded)),
      store_(std::make_unique<TensorStore>(trace)),
      nodes_on_(trace.snapshots.size()),
      writer_(trace.snapshots.size(), kNone) {
  std::ranges::transform(trace.schemas, std::back_inserter(kinds_), kind_of);
  infer_nn_scopes(trace);
  CallCollector collector(*this);
  for (const Event& event : trace.events) {
    if (const auto* op = std::get_if<Operator>(&event)) {
      add_operator(*op);
    } else if (const auto* settings = std::get_if<Settings>(&event)) {
      last_settings = settings;
    } else if (const auto* parameter = std::get_if<Parameter>(&event)) {
      parameters.push_back(parameter);
      parameters_by_storage_.emplace(trace.snapshots[parameter->tensor.snapshot].storage, parameter);
    } else if (const auto* access = std::get_if<RawAccess>(&event)) {
      accesses.push_back({access, node_for(access->tensor), static_cast<StepId>(steps.size())});
    }
    collector.add(event);
  }
  connect();
  collector.finish();
}

NodeId Program::node_for(const Tensor& tensor) {
  std::vector<NodeId>& siblings = nodes_on_[tensor.snapshot];
  const auto known = std::find_if(siblings.rbegin(), siblings.rend(),
                                  [&](NodeId node) { return nodes[node].tensor == tensor; });
  if (known != siblings.rend()) return *known;
  nodes.push_back({tensor});
  return siblings.emplace_back(nodes.size() - 1);
}

void Program::add_operator(const Operator& op) {
  Step step{&op, &trace.schemas[op.schema], &kinds_[op.schema], last_settings};
  for (size_t argument = 0; argument < op.arguments.size(); ++argument) {
    size_t item = 0;
    for_each_tensor(op.arguments[argument], [&](const Tensor& tensor) {
      const NodeId node = node_for(tensor);
      if (step.schema->arguments[argument].read) step.operands.push_back({argument, item++, node});
    });
  }
  if (op.threw) return;
  // The order is the replay engine's: results first.
  const auto add_output = [&](const Tensor& tensor) {
    const size_t known = nodes.size();
    const NodeId node = node_for(tensor);
    if (std::ranges::find(op.written, tensor) == op.written.end()) {
      if (nodes.size() > known) nodes[node].viewed_in = &op.scope;
    } else if (std::ranges::find(step.outputs, node) == step.outputs.end()) {
      step.outputs.push_back(node);
    }
  };
  for (const Value& result : op.results) for_each_tensor(result, add_output);
  std::ranges::for_each(op.written, add_output);
  if (step.outputs.empty() || step.kind->uninitialised) return;

  // Dataflow runs forwards in any real trace; in a damaged one it might form a loop.
  const SnapshotId first = std::ranges::min(op.written, {}, &Tensor::snapshot).snapshot;
  if (std::ranges::any_of(step.operands, [&](const Operand& in) { return snapshot_id(in.node) >= first; }))
    return;
  for (const NodeId output : step.outputs) writer_[snapshot_id(output)] = static_cast<StepId>(steps.size());
  steps.push_back(std::move(step));
}

void Program::connect() {
  // Whatever built or loaded a weight is no part of the computation.
  for (SnapshotId id = 1; id < writer_.size(); ++id) {
    if (writer_[id] != kNone && steps[writer_[id]].scope().run == kNoRun &&
        parameters_by_storage_.contains(trace.snapshots[id].storage)) {
      writer_[id] = kNone;
    }
  }
  for (StepId id = 0; id < std::ssize(steps); ++id) {
    Step& step = steps[id];
    if (step.kind->copies) continue;
    for (Operand& operand : step.operands) {
      operand.is_weight = is_weight(step, operand);
      const StepId parent = origin(operand.node);
      if (operand.is_weight || parent == kNone ||
          std::ranges::find(step.parents, parent) != step.parents.end()) {
        continue;
      }
      step.parents.push_back(parent);
      steps[parent].children.push_back(id);
    }
  }
}

bool Program::is_weight(const Step& step, const Operand& operand) const {
  const Geometry& layout = geometry(operand.node);
  if (!is_inexact(layout.dtype)) return false;
  const StepId writer = origin(operand.node);
  if (writer != kNone && steps[writer].scope().run != kNoRun) return false;
  if (parameter(operand.node) != nullptr) return true;
  const std::string& name = step.argument_name(operand);
  if (is_weight_argument(name)) return true;
  const bool is_bias = &operand == find_bias(step);
  return step.kind->family == "product" && (writer == kNone || steps[writer].operands.empty()) &&
         layout.shape.size() <= 2 && (name == "other" || name == "mat2" || is_bias);
}

NodeId Program::copied_operand(StepId step) const {
  return step != kNone && steps[step].kind->copies && !steps[step].operands.empty()
             ? steps[step].operands[0].node
             : kNone;
}

NodeId Program::source(NodeId node) const {
  for (NodeId from = kNone; (from = copied_operand(writer_[snapshot_id(node)])) != kNone;) node = from;
  return node;
}

std::vector<Program::Write> Program::writes(NodeId node) const {
  std::vector<Write> found;
  for (SnapshotId id = snapshot_id(node); id != 0 && writer_[id] != kNone; id = trace.snapshots[id].base) {
    const auto& outputs = steps[writer_[id]].outputs;
    const NodeId output = *std::ranges::find(outputs, id, [&](NodeId out) { return snapshot_id(out); });
    if (output != node && !may_overlap(geometry(output), geometry(node))) continue;
    found.push_back({writer_[id], output});
    if (covers(geometry(output), geometry(node))) break;
  }
  std::ranges::reverse(found);
  return found;
}

const Parameter* Program::parameter(NodeId node) const {
  node = source(node);
  const auto [first, last] = parameters_by_storage_.equal_range(snapshot(node).storage);
  const auto found = std::find_if(first, last, [&](const auto& entry) {
    return may_overlap(entry.second->tensor.geometry, geometry(node));
  });
  return found == last ? nullptr : found->second;
}

std::string Program::parameter_name(const Parameter& parameter) const {
  const std::string& module = module_name(parameter.module);
  return module.empty() ? parameter.name : module + "." + parameter.name;
}

ModuleId Program::root_of(ModuleId module) const {
  while (trace.modules[module].parent != 0) module = trace.modules[module].parent;
  return module;
}

ModuleId Program::common_ancestor(ModuleId a, ModuleId b) const {
  while (a != b) (a > b ? a : b) = trace.modules[std::max(a, b)].parent;  // a parent's id is the smaller
  return a;
}

Array Program::values(const Tensor& tensor) const { return read_array(*store_, tensor); }

}  // namespace layerdiff
