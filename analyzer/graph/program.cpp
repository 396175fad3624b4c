#include "analyzer/graph/program.h"

#include <algorithm>
#include <cmath>

#include "analyzer/graph/calls.h"
#include "analyzer/graph/dataflow.h"
#include "analyzer/graph/foreign/runtime.h"
#include "analyzer/graph/load.h"
#include "analyzer/tensor/metrics.h"
#include "analyzer/tensor/stored_values.h"
#include "recorder/error.h"

namespace layerdiff {

const Operand* Step::operand(Arg any) const {
  const auto found =
      std::ranges::find_if(operands, [&](const Operand& in) { return has_role(in.argument, any); });
  return found == operands.end() ? nullptr : &*found;
}

Program::Program(ProcessTrace recorded)
    : trace(foreign::with_nodes_opened(std::move(recorded))),
      store_(std::make_unique<TensorStore>(trace)),
      nodes_on_(trace.snapshots.size()),
      writer_(trace.snapshots.size(), kNone) {
  std::ranges::transform(trace.schemas, std::back_inserter(kinds_), kind_of);
  infer_nn_scopes(trace);
  CallCollector collector(*this);
  for (const Event& event : trace.events) {
    if (const auto* op = std::get_if<Operator>(&event)) {
      add_operator(*op, &event - trace.events.data());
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
  forget_how_weights_were_made();
  connect_steps(*this);
  collector.finish();
}

NodeId Program::view(const Tensor& tensor) const {
  const uint64_t place = (uint64_t{tensor.snapshot} << 32) ^ static_cast<uint64_t>(tensor.geometry.offset) ^
                         (static_cast<uint64_t>(tensor.geometry.numel()) << 16);
  for (auto [known, last] = nodes_by_place_.equal_range(place); known != last; ++known) {
    if (nodes_[known->second].tensor == tensor) return known->second;
  }
  nodes_by_place_.emplace(place, node_count());
  nodes_.push_back({tensor});
  return node_count() - 1;
}

NodeId Program::node_for(const Tensor& tensor) {
  const NodeId known = node_count(), node = view(tensor);
  if (node == known) nodes_on_[tensor.snapshot].push_back(node);
  return node;
}

void Program::add_operator(const Operator& op, size_t event) {
  const Schema* schema = &trace.schemas[op.schema];
  Step step{&op, schema, &kinds_[op.schema], last_settings, schema, event};
  find_tensors(step);
  if (op.threw) return;
  if (step.is(Op::kGivesNumber) && !step.operands.empty() && !op.results.empty() &&
      op.results[0].kind == ValueKind::kFloat) {
    if (latest_numbers_.size() == kLatestNumbers) latest_numbers_.pop_front();
    latest_numbers_.push_back({step.operands[0].node, op.results[0].real, op.scope.run, steps.size()});
  }
  if (step.outputs.empty() || step.is(Op::kUninitialised)) return;

  // Dataflow runs forwards in any real trace; in a damaged one it might form a loop.
  const SnapshotId first = std::ranges::min(op.written, {}, &Tensor::snapshot).snapshot;
  if (std::ranges::any_of(step.operands, [&](const Operand& in) { return snapshot_id(in.node) >= first; }))
    return;
  if (const Operator* node = foreign::whole_node_at(trace, event))
    step.recorded = &trace.schemas[node->schema];
  const auto meaning = portable_.add(trace, op);
  if (meaning.empty()) return add_step(std::move(step));
  nodes_on_.resize(trace.snapshots.size());
  writer_.resize(trace.snapshots.size(), kNone);
  for (const PortableRecords::Entry* call : meaning) {
    const bool is_namesake = meaning.size() == 1 || call->kind->family == step.kind->family;
    Step part{&call->op, call->schema, call->kind, last_settings, is_namesake ? schema : call->schema, event};
    find_tensors(part);
    add_step(std::move(part));
  }
}

void Program::find_tensors(Step& step) {
  const Operator& op = *step.op;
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
    const NodeId known = node_count(), node = node_for(tensor);
    if (std::ranges::find(op.written, tensor) == op.written.end()) {
      if (node == known) nodes_[node].viewed_in = &op.scope;
    } else if (std::ranges::find(step.outputs, node) == step.outputs.end()) {
      step.outputs.push_back(node);
    }
  };
  for (const Value& result : op.results) for_each_tensor(result, add_output);
  std::ranges::for_each(op.written, add_output);
}

void Program::add_step(Step step) {
  for (const NodeId output : step.outputs) writer_[snapshot_id(output)] = static_cast<StepId>(steps.size());
  step.numbers = numbers_in(step);
  steps.push_back(std::move(step));
}

// The program may have computed with the number, so any argument that nobody would have typed is suspect.
std::vector<NodeId> Program::numbers_in(const Step& step) const {
  std::vector<NodeId> equal, earlier;
  for (const Number& number : latest_numbers_) {
    if (number.run != step.run()) continue;
    for (const Value& argument : step.op->arguments) {
      const bool is_float = argument.kind == ValueKind::kFloat;
      const bool is_wrapped = argument.kind == ValueKind::kTensor && argument.tensor.geometry.shape.empty() &&
                              argument.tensor.snapshot > snapshot_id(number.node) &&
                              writer_[argument.tensor.snapshot] == kNone;
      if (is_float && argument.real == number.value) equal.push_back(number.node);
      if (steps.size() >= number.next_step + kStepsAfterNumber) continue;
      if (is_wrapped || (is_float && std::isnormal(argument.real) &&
                         to_digits(argument.real, kTypedDigits) != argument.real))
        earlier.push_back(number.node);
    }
  }
  return equal.empty() ? earlier : equal;
}

// Whatever built or loaded a weight is no part of the computation.
void Program::forget_how_weights_were_made() {
  for (SnapshotId id = 1; id < writer_.size(); ++id) {
    if (writer_[id] != kNone && steps[writer_[id]].run() == kNoRun &&
        parameters_by_storage_.contains(trace.snapshots[id].storage)) {
      writer_[id] = kNone;
    }
  }
}

void Program::for_each_write(NodeId node, const std::function<bool(Write)>& visit) const {
  for (SnapshotId id = snapshot_id(node); id != 0 && writer_[id] != kNone; id = trace.snapshots[id].base) {
    const auto& outputs = steps[writer_[id]].outputs;
    const NodeId output = *std::ranges::find(outputs, id, [&](NodeId out) { return snapshot_id(out); });
    const bool is_whole = covers(geometry(output), geometry(node));
    if (!is_whole && !may_overlap(geometry(output), geometry(node))) continue;
    if (!visit({writer_[id], output}) || is_whole) return;
  }
}

std::vector<Program::Write> Program::writes(NodeId node) const {
  std::vector<Write> found;
  for_each_write(node, [&](Write write) {
    found.push_back(write);
    return true;
  });
  std::ranges::reverse(found);
  return found;
}

// With no output if it was the storage's only write.
Program::Write Program::last_write(NodeId node) const {
  if (snapshot(node).base == 0) return {writer_[snapshot_id(node)], kNone};
  Write last{kNone, kNone};
  for_each_write(node, [&](Write write) {
    last = write;
    return false;
  });
  return last;
}

NodeId Program::source(NodeId node) const {
  for (;;) {
    const auto [step, output] = last_write(node);
    if (step == kNone || !steps[step].is(Op::kCopies) || steps[step].operands.empty() ||
        (output != kNone && !covers(geometry(output), geometry(node)))) {
      return node;
    }
    node = steps[step].operands[0].node;
  }
}

void Program::rename(const std::function<std::optional<std::string>(std::string_view)>& new_name) {
  for (const Parameter* parameter : parameters) {
    if (auto name = new_name(parameter_name(*parameter))) given_names[parameter] = *name;
  }
  for (Module& module : trace.modules) module.name = new_name(module.name).value_or(module.name);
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
  if (const auto given = given_names.find(&parameter); given != given_names.end()) return given->second;
  const std::string& module = module_name(parameter.module);
  return module.empty() ? parameter.name : module + "." + parameter.name;
}

std::optional<int64_t> Program::rank() const {
  const std::string text = trace.property("rank");
  return text.empty() ? std::nullopt : std::optional(std::strtoll(text.c_str(), nullptr, 10));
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

bool is_scalar_constant(const Program& program, NodeId node) {
  return program.geometry(node).shape.empty() && program.origin(node) == kNone &&
         program.parameter(node) == nullptr;
}

std::optional<Array> readable_values(const Program& program, const Tensor& tensor) {
  if (!program.store().has(tensor)) return std::nullopt;
  try {
    return program.values(tensor);
  } catch (const DamagedTrace&) {
    return std::nullopt;  // the program remembers the damage for the report
  }
}

std::optional<double> recorded_deviation(const Program& first, NodeId a, const Program& second,
                                         NodeId b) try {
  return deviation_beside_large(stream_of(first.store(), first.tensor(a)),
                                stream_of(second.store(), second.tensor(b)));
} catch (const DamagedTrace&) {
  return std::nullopt;  // the program remembers the damage for the report
}

double deviation_within(const Program& program, NodeId a, NodeId b) {
  Tensor like_a = program.tensor(b);
  like_a.snapshot = program.snapshot_id(a);
  if (like_a == program.tensor(a) && program.storage_hash(a) &&
      program.storage_hash(a) == program.storage_hash(b))
    return 0;
  return recorded_deviation(program, a, program, b).value_or(INFINITY);
}

}  // namespace layerdiff
