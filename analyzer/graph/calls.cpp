#include "analyzer/graph/calls.h"

#include <algorithm>
#include <ranges>
#include <set>

namespace layerdiff {
namespace {

// A leaf module that starts over is being called again.
bool calls_again(const Operator& first, const Operator& op) {
  if (first.scope.module != op.scope.module) return false;
  if (first.scope.call != 0 && op.scope.call != 0) return first.scope.call != op.scope.call;
  const auto shares_tensor = [](const Value& a, const Value& b) {
    return a.kind == ValueKind::kTensor && a == b;
  };
  return first.schema == op.schema && first.arguments.size() > 1 &&
         shares_tensor(first.arguments[1], op.arguments[1]);
}

}  // namespace

std::vector<NamedNode> CallCollector::nodes_for(const std::vector<NamedTensor>& tensors) {
  std::vector<NamedNode> nodes;
  nodes.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) nodes.push_back({name, program_.node_for(tensor)});
  return nodes;
}

void CallCollector::add(const Event& event) {
  if (const auto* op = std::get_if<Operator>(&event)) add_operator(*op);
  if (const auto* left = std::get_if<Leave>(&event)) leave(*left);
  if (const auto* enter = std::get_if<Enter>(&event)) {
    const Scope& scope = enter->scope;
    close_stretches(scope.thread, 0);
    if (announced_[scope.thread].empty()) {
      program_.runs[scope.run] = {scope.run, scope.module, enter->method, {}, nodes_for(enter->inputs),
                                  {},        true};
    }
    announced_[scope.thread].push_back(scope.module);
    entered_[scope.call] = enter;
  }
}

void CallCollector::leave(const Leave& leave) {
  const auto entry = entered_.extract(leave.call);
  if (entry.empty()) return;
  const Scope& scope = entry.mapped()->scope;
  close_stretches(scope.thread, 0);
  announced_[scope.thread].pop_back();
  const bool is_run = announced_[scope.thread].empty();
  if (is_run && leave.outcome == Outcome::kNotACall) program_.runs.erase(scope.run);
  if (is_run && leave.outcome == Outcome::kThrew) program_.runs[scope.run].threw = true;
  if (leave.outcome != Outcome::kReturned) return;
  program_.calls.push_back({scope.module, scope.run, nodes_for(leave.outputs)});
  if (!is_run) return;
  Run& run = program_.runs[scope.run];
  run.has_returned = true;
  run.outputs = program_.calls.back().outputs;
  for (const NamedTensor& output : leave.outputs) returned_.insert(output.tensor.snapshot);
  for (auto [unread, last] = program_.trace.unread.equal_range(leave.call); unread != last; ++unread)
    run.unread.push_back(&unread->second);
  run.outputs_announced = !run.outputs.empty() || !run.unread.empty();
}

void CallCollector::note_use_of_results(const Operator& op) {
  for (const Value& argument : op.arguments) {
    for_each_tensor(argument, [&](const Tensor& tensor) {
      if (!returned_.contains(tensor.snapshot)) return;
      std::set<NodeId>& views = program_.used_results[tensor.snapshot];
      const Value* result = op.results.empty() || op.scope.run != kNoRun ? nullptr : op.results.data();
      if (result != nullptr && result->kind == ValueKind::kTensor &&
          result->tensor.snapshot == tensor.snapshot)
        views.insert(program_.node_for(result->tensor));
    });
  }
}

void CallCollector::add_operator(const Operator& op) {
  const Scope& scope = op.scope;
  std::vector<Stretch>& open = stretches_[scope.thread];
  note_use_of_results(op);
  if (scope.run == kNoRun) return close_stretches(scope.thread, 0);
  Run& run = program_.runs[scope.run];
  run.number = scope.run;
  if (run.module == 0) run.module = program_.root_of(scope.module);

  const std::vector<ModuleId>& announced = announced_[scope.thread];
  std::vector<ModuleId> path;
  for (ModuleId module = scope.module; module != 0 && (announced.empty() || module != announced.back());
       module = program_.trace.modules[module].parent) {
    path.insert(path.begin(), module);
  }
  size_t shared = 0;
  while (shared < std::min(open.size(), path.size()) && open[shared].module == path[shared] &&
         open[shared].run == scope.run && !calls_again(*open[shared].first, op)) {
    ++shared;
  }
  close_stretches(scope.thread, shared);
  for (const ModuleId module : path | std::views::drop(shared))
    open.push_back({module, scope.run, kNone, &op});
  if (op.results.empty() || op.results[0].kind != ValueKind::kTensor) return;
  const NodeId result = program_.node_for(op.results[0].tensor);
  for (Stretch& stretch : open) stretch.last_result = result;
}

void CallCollector::close_stretches(uint32_t thread, size_t keep) {
  for (std::vector<Stretch>& open = stretches_[thread]; open.size() > keep; open.pop_back()) {
    const Stretch& stretch = open.back();
    if (stretch.last_result != kNone)
      program_.calls.push_back({stretch.module, stretch.run, {{"", stretch.last_result}}});
  }
}

// Inputs are what the run reads from outside itself, and outputs what it computes and does not use.
void CallCollector::infer_edges(Run& run) {
  const auto is_inside = [&](StepId step) { return std::ranges::binary_search(run.steps, step); };
  std::set<NodeId> seen;
  std::vector<NamedNode> unused;
  for (const StepId id : run.steps) {
    const Step& step = program_.steps[id];
    if (step.is(Op::kCopies)) continue;
    for (const Operand& operand : step.operands) {
      if (run.inputs_announced || operand.is_weight || is_inside(program_.origin(operand.node)) ||
          program_.parameter(operand.node) != nullptr || program_.shape(operand.node).empty() ||
          !seen.insert(operand.node).second) {
        continue;
      }
      run.inputs.push_back({std::to_string(run.inputs.size()), operand.node});
    }
    const NodeId result = step.result();
    const bool is_summary = program_.numel(result) <= 1 && !step.has_weights();
    if (std::ranges::none_of(step.children, is_inside) && !is_summary) {
      unused.push_back({std::to_string(unused.size()), result});
    }
  }
  if (run.outputs_announced) return;
  // Masks and counters that are left over are no outputs of a model.
  const auto is_activation = [&](const NamedNode& output) {
    const StepId origin = program_.origin(output.node);
    return origin != kNone && program_.steps[origin].follows_layer;
  };
  if (std::ranges::any_of(unused, is_activation)) std::erase_if(unused, std::not_fn(is_activation));
  run.outputs = std::move(unused);
  // A program that only prints a checksum has its output one step earlier.
  for (const StepId id : run.steps | std::views::reverse) {
    const Step& step = program_.steps[id];
    if (run.outputs.empty() && !step.is(Op::kCopies) && program_.numel(step.result()) > 1) {
      run.outputs.push_back({"0", step.result()});
    }
  }
  if (run.outputs.size() == 1) run.outputs[0].name.clear();
}

// With no model at all, everything from the first layer on is one run.
void CallCollector::add_plain_run() {
  const auto& steps = program_.steps;
  auto first = std::ranges::find_if(steps, &Step::has_weights);
  if (first == steps.end()) {
    first = std::ranges::find_if(
        steps, [](const Step& step) { return !step.is(Op::kCopies) && !step.operands.empty(); });
  }
  for (; first != steps.end(); ++first) {
    program_.runs[0].steps.push_back(static_cast<StepId>(first - steps.begin()));
    if (!first->is(Op::kCopies))
      program_.calls.push_back({0, 0, {{first->recorded->name, first->outputs[0]}}});
  }
}

void CallCollector::finish() {
  for (const auto& [thread, open] : stretches_) close_stretches(thread, 0);
  for (StepId id = 0; id < std::ssize(program_.steps); ++id) {
    if (const auto run = program_.runs.find(program_.steps[id].run()); run != program_.runs.end()) {
      run->second.steps.push_back(id);
    }
  }
  if (program_.runs.empty()) add_plain_run();
  for (auto& [number, run] : program_.runs) {
    infer_edges(run);
    if (run.module != 0) program_.models.insert(program_.root_of(run.module));
  }
}

}  // namespace layerdiff
