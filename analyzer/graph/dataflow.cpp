#include "analyzer/graph/dataflow.h"

#include <algorithm>

#include "analyzer/graph/foreign/runtime.h"

namespace layerdiff {
namespace {

class Connector {
 public:
  explicit Connector(Program& program) : program_(program) {
    for (const Event& event : program.trace.events) {
      const auto* enter = std::get_if<Enter>(&event);
      if (enter == nullptr) continue;
      announced_runs_.insert(enter->scope.run);
      for (const NamedTensor& input : enter->inputs) inputs_.insert(input.tensor.snapshot);
    }
  }

  void connect(StepId id) {
    Step& step = program_.steps[id];
    step.is_stored = step.operands.empty() ||
                     (step.is(Op::kCopies | Op::kRearranges) &&
                      std::ranges::all_of(step.operands, [&](const Operand& operand) {
                        return program_.is_stored(operand.node) || !program_.is_float(operand.node);
                      }));
    step.is_stored |= scales_matrix(step);
    if (step.is(Op::kCopies)) return;
    for (Operand& operand : step.operands) {
      operand.is_weight = is_weight(step, operand);
      if (!operand.is_weight) add_writers(id, operand.node);
    }
    std::erase_if(unread_, [&](StepId earlier) {
      return !program_.steps[earlier].children.empty() || program_.steps[earlier].run() != step.run();
    });
    if (step.parents.empty()) assume_parents(id);
    if (unread_.size() == kLatestUnread) unread_.erase(unread_.begin());
    unread_.push_back(id);
  }

 private:
  // As a port folds a constant factor into a weight at start-up.
  bool scales_matrix(const Step& step) const {
    if (step.run() != kNoRun || !step.is(Op::kMultiply | Op::kDivide) || step.operands.empty()) return false;
    const NodeId matrix = step.operands[0].node;
    return program_.shape(matrix).size() == 2 && program_.origin(matrix) == kNone &&
           program_.geometry(matrix).dense_bytes() == program_.snapshot(matrix).bytes &&
           (step.operands.size() == 1 || program_.shape(step.operands[1].node).empty());
  }

  bool is_weight(const Step& step, const Operand& operand) const {
    const Geometry& layout = program_.geometry(operand.node);
    if (!is_inexact(layout.dtype)) return false;
    const StepId writer = program_.origin(operand.node);
    if (writer != kNone && program_.steps[writer].run() != kNoRun) return false;
    if (program_.parameter(operand.node) != nullptr) return true;
    if (step.has_role(operand.argument, Arg::kLearned)) return true;
    return step.is(Op::kProduct) && program_.is_stored(operand.node) && layout.shape.size() <= 2 &&
           step.has_role(operand.argument, Arg::kMatrix | Arg::kBias);
  }

  void add_edge(StepId parent, StepId child) {
    std::vector<StepId>& parents = program_.steps[child].parents;
    if (parent == kNone || std::ranges::find(parents, parent) != parents.end()) return;
    parents.push_back(parent);
    program_.steps[parent].children.push_back(child);
  }

  void add_writers(StepId reader, NodeId node) {
    const StepId origin = program_.origin(node);
    if (origin == kNone || !program_.steps[origin].is(Op::kCopies)) return add_edge(origin, reader);
    size_t count = 0;
    program_.for_each_write(program_.source(node), [&](Program::Write write) {
      const Step& step = program_.steps[write.step];
      const bool is_copy = step.is(Op::kCopies) && !step.operands.empty();
      add_edge(is_copy ? program_.origin(step.operands[0].node) : write.step, reader);
      return ++count < kLatestWrites;
    });
  }

  // A fused kernel is not seen. It must have read the results that nothing else has.
  void assume_parents(StepId id) {
    Step& step = program_.steps[id];
    if (!announced_runs_.contains(step.run()) || foreign::runtime_of(program_.trace) != nullptr) return;
    for (const Operand& operand : step.operands) {
      const Geometry& layout = program_.geometry(operand.node);
      const SnapshotId snapshot = program_.identity(operand.node);
      if (operand.is_weight || !is_inexact(layout.dtype) || layout.shape.size() < 2 ||
          inputs_.contains(snapshot) || program_.parameter(operand.node) != nullptr) {
        continue;
      }
      const auto [known, is_new] = assumed_.try_emplace(snapshot, unread_);
      if (is_new) unread_.clear();
      for (const StepId parent : known->second) {
        if (program_.steps[parent].run() != step.run()) continue;
        add_edge(parent, id);
        step.follows_unseen_code = true;
      }
    }
  }

  Program& program_;
  std::set<int64_t> announced_runs_;
  std::set<SnapshotId> inputs_;
  std::vector<StepId> unread_;
  std::unordered_map<SnapshotId, std::vector<StepId>> assumed_;
};

// Masks and tables are built in many ways, and say nothing of how alike two programs are.
void mark_activations(Program& program) {
  for (Step& step : program.steps) {
    // Rotary angles are a product with a vector of frequencies.
    const bool is_layer =
        step.has_weights() && !step.is(Op::kArithmetic | Op::kOuterProduct) &&
        (!step.is(Op::kProduct) || squeezed(program.shape(main_weight(program, step))).size() > 1);
    step.follows_layer = is_layer || std::ranges::any_of(step.parents, [&](StepId parent) {
                           return program.steps[parent].follows_layer;
                         });
  }
}

}  // namespace

void connect_steps(Program& program) {
  Connector connector(program);
  for (StepId id = 0; id < std::ssize(program.steps); ++id) connector.connect(id);
  mark_activations(program);
}

void declare_weights(Program& program, const std::vector<std::pair<StepId, NodeId>>& uses) {
  for (const auto& [step, node] : uses) {
    for (Operand& operand : program.steps[step].operands) operand.is_weight |= operand.node == node;
    const StepId origin = program.origin(node);
    if (origin != kNone && std::erase(program.steps[step].parents, origin) > 0)
      std::erase(program.steps[origin].children, step);
  }
  if (!uses.empty()) mark_activations(program);
}

bool is_computed_weight(const Program& program, const Step& layer, const Operand& operand) {
  const StepId maker = operand.is_weight ? kNone : program.origin(operand.node);
  return maker != kNone && layer.has_role(operand.argument, Arg::kLearned) &&
         program.steps[maker].has_weights() && program.steps[maker].parents.empty();
}

bool computes_weight(const Program& program, StepId step) {
  return std::ranges::any_of(program.steps[step].children, [&](StepId child) {
    return std::ranges::any_of(program.steps[child].operands, [&](const Operand& operand) {
      return program.origin(operand.node) == step &&
             is_computed_weight(program, program.steps[child], operand);
    });
  });
}

const Operand* computed_gain(const Program& program, const Step& step) {
  if (!step.is(Op::kMultiply) || !step.follows_layer || step.has_weights()) return nullptr;
  const auto found = std::ranges::find_if(step.operands, [&](const Operand& operand) {
    const StepId id = program.origin(operand.node);
    return id != kNone && program.shape(operand.node).size() == 1 && program.steps[id].is(Op::kAdd) &&
           program.steps[id].has_weights() && program.steps[id].parents.empty();
  });
  return found == step.operands.end() ? nullptr : &*found;
}

NodeId main_weight(const Program& program, const Step& step) {
  NodeId largest = kNone;
  for (const Operand& operand : step.operands) {
    if (operand.is_weight && step.has_role(operand.argument, Arg::kLastWeight)) return operand.node;
    if (operand.is_weight && (largest == kNone || program.numel(operand.node) > program.numel(largest))) {
      largest = operand.node;
    }
  }
  return largest;
}

std::optional<Matrix> matrix_of(const Program& program, const Step& step) {
  if (!step.is(Op::kProduct)) return std::nullopt;
  const Operand *found = nullptr, *bias = step.operand(Arg::kBias);
  for (const Operand& operand : step.operands) {
    const bool is_stored = operand.is_weight || program.is_stored(operand.node);
    if (&operand != bias && is_stored && program.shape(operand.node).size() == 2 &&
        (found == nullptr || !found->is_weight)) {
      found = &operand;
    }
  }
  if (found == nullptr || program.numel(found->node) == 0) return std::nullopt;
  const size_t dim = step.has_role(found->argument, Arg::kRightFactor) ? 1 : 0;
  const Shape& shape = program.shape(found->node);
  return Matrix{found->node, dim, shape[dim], shape[1 - dim],
                dim == 0 && !step.has_role(found->argument, Arg::kWeight)};
}

}  // namespace layerdiff
