// One recorded process as a dataflow graph.
#pragma once

#include <algorithm>
#include <deque>
#include <memory>
#include <optional>
#include <set>

#include "analyzer/graph/portable.h"
#include "analyzer/tensor/array.h"
#include "analyzer/tensor/overlap.h"
#include "recorder/tensor_store.h"

namespace layerdiff {

// Both count in execution order. A node is a tensor: a geometry over a snapshot. Views are nodes, and no
// steps.
using NodeId = int;
using StepId = int;
constexpr int kNone = -1;

struct Operand {
  size_t argument = 0;
  size_t item = 0;  // within a list
  NodeId node = kNone;
  bool is_weight = false;
};

// An operator that wrote values.
struct Step {
  const Operator* op = nullptr;
  const Schema* schema = nullptr;
  const OperatorKind* kind = nullptr;
  const Settings* settings = nullptr;
  const Schema* recorded = nullptr;  // differs from `schema` where the step is an operator's portable meaning
  size_t event = 0;                  // its place among the trace's
  std::vector<Operand> operands;     // those whose values it reads
  std::vector<NodeId> outputs;
  std::vector<NodeId> numbers;  // tensors that item() read, and that one of its arguments may derive from
  std::vector<StepId> parents;  // past views and copies; none for a copy
  std::vector<StepId> children;
  bool is_stored = false;            // it only fills a tensor, or rearranges stored ones
  bool follows_layer = false;        // it is a layer, or computes on the result of one
  bool follows_unseen_code = false;  // so its parents are assumed

  const Scope& scope() const { return op->scope; }
  int64_t run() const { return scope().run; }
  ModuleId module() const { return scope().module; }
  NodeId result() const { return outputs[0]; }
  const std::string& argument_name(const Operand& operand) const {
    return schema->arguments[operand.argument].name;
  }
  bool is(Op any) const { return kind->is(any); }
  bool has_role(size_t argument, Arg any) const { return kind->has_role(argument, any); }
  // The first with such a role, or null.
  const Value* argument(Arg any) const { return kind->argument(*op, any); }
  const Operand* operand(Arg any) const;
  bool has_weights() const { return std::ranges::any_of(operands, &Operand::is_weight); }
  bool is_in_place() const { return !schema->arguments.empty() && schema->arguments[0].written; }
  bool is_random() const { return kind->is_random(*op); }
  bool is_in_training_mode() const { return kind->is_in_training_mode(*op); }
};

inline bool is_same_family(const Step& a, const Step& b) { return a.kind->family == b.kind->family; }

// A port may index a table where the reference has an embedding, or the reverse.
inline bool is_same_kind(const Step& a, const Step& b) {
  return is_same_family(a, b) || (a.is(Op::kEmbedding) && b.is(Op::kLookup)) ||
         (a.is(Op::kLookup) && b.is(Op::kEmbedding));
}

inline std::string short_name(const Step& step) { return short_name(*step.recorded); }

struct NamedNode {
  std::string name;
  NodeId node = kNone;
};

// One call of a module.
struct ModuleCall {
  ModuleId module = 0;
  int64_t run = kNoRun;
  std::vector<NamedNode> outputs;
};

// One call of a model.
struct Run {
  int64_t number = 0;
  ModuleId module = 0;  // 0 for plain tensor code
  std::string method;
  std::vector<StepId> steps;
  std::vector<NamedNode> inputs;
  std::vector<NamedNode> outputs;
  bool inputs_announced = false;  // by the host, and not inferred from dataflow
  bool outputs_announced = false;
  bool has_returned = false;  // and was seen to, if only with None
  bool threw = false;
  std::vector<const Unread*> unread;  // of what it returns
};

struct Access {
  const RawAccess* record = nullptr;
  NodeId node = kNone;
  StepId next_step = 0;
};

// Its owner may rename its modules and declare its weights. Every stage of a comparison gets it as const.
class Program {
 public:
  explicit Program(ProcessTrace recorded);
  Program(const Program&) = delete;

  ProcessTrace trace;
  std::vector<Step> steps;
  std::vector<ModuleCall> calls;  // in the order in which they ended
  std::map<int64_t, Run> runs;
  std::set<ModuleId> models;  // those that ran
  std::vector<Access> accesses;
  // What a run returned and the program went on to use, with the views that it took of that.
  std::map<SnapshotId, std::set<NodeId>> used_results;
  std::vector<const Parameter*> parameters;
  std::map<const Parameter*, std::string> given_names;  // by the user
  const Settings* last_settings = nullptr;

  // A number for any elements of a snapshot. Asking for one changes the answer to no other query.
  NodeId view(const Tensor& tensor) const;
  const OperatorKind& kind(SchemaId schema) const { return kinds_[schema]; }
  NodeId node_count() const { return static_cast<NodeId>(nodes_.size()); }
  const Tensor& tensor(NodeId node) const { return nodes_[node].tensor; }
  // Where a view operator made it, if one did.
  const Scope* viewed_in(NodeId node) const { return nodes_[node].viewed_in; }
  const Geometry& geometry(NodeId node) const { return tensor(node).geometry; }
  const Shape& shape(NodeId node) const { return geometry(node).shape; }
  DType dtype(NodeId node) const { return geometry(node).dtype; }
  bool is_float(NodeId node) const { return is_inexact(dtype(node)); }  // or complex
  NodeId result(StepId step) const { return steps[step].result(); }
  int64_t numel(NodeId node) const { return geometry(node).numel(); }
  SnapshotId snapshot_id(NodeId node) const { return tensor(node).snapshot; }
  const StoredSnapshot& snapshot(NodeId node) const { return trace.snapshots[snapshot_id(node)]; }
  // Those that the program itself made.
  const std::vector<NodeId>& nodes_on(SnapshotId snapshot) const { return nodes_on_[snapshot]; }

  struct Write {
    StepId step;
    NodeId output;
  };
  // The writes that made up the node's values, oldest first. Empty for an input, a weight or a constant.
  std::vector<Write> writes(NodeId node) const;
  // The same, newest first, for as long as `visit` returns true.
  void for_each_write(NodeId node, const std::function<bool(Write)>& visit) const;
  // The node itself, or what it is a copy of.
  NodeId source(NodeId node) const;
  // Equal for a tensor, its views and its copies.
  SnapshotId identity(NodeId node) const { return snapshot_id(source(node)); }
  // The step that computed the values, past views and copies. A copy only if it wrote just some of them.
  StepId origin(NodeId node) const { return last_write(source(node)).step; }
  // An input, a weight or a constant, perhaps rearranged.
  bool is_stored(NodeId node) const { return origin(node) == kNone || steps[origin(node)].is_stored; }

  // `new_name` is empty for a module or parameter that keeps its own.
  void rename(const std::function<std::optional<std::string>(std::string_view)>& new_name);
  const Parameter* parameter(NodeId node) const;
  std::string parameter_name(const Parameter& parameter) const;
  const std::string& module_name(ModuleId module) const { return trace.modules[module].name; }
  // Null for a step outside any run.
  const Run* run_of(StepId step) const {
    const auto found = runs.find(steps[step].run());
    return found == runs.end() ? nullptr : &found->second;
  }
  std::optional<int64_t> rank() const;
  ModuleId root_of(ModuleId module) const;
  // 0 if they belong to different models.
  ModuleId common_ancestor(ModuleId a, ModuleId b) const;

  bool has_values(NodeId node) const { return store_->has(tensor(node)); }
  std::optional<Hash> storage_hash(NodeId node) const { return store_->storage_hash(tensor(node)); }
  // Throws DamagedTrace, and keeps the first such failure for the report.
  Array values(const Tensor& tensor) const;
  Array values(NodeId node) const { return values(tensor(node)); }
  const TensorStore& store() const { return *store_; }

 private:
  friend class CallCollector;
  struct Node {
    Tensor tensor;
    const Scope* viewed_in = nullptr;
  };

  NodeId node_for(const Tensor& tensor);
  void add_operator(const Operator& op, size_t event);
  void find_tensors(Step& step);
  void add_step(Step step);
  std::vector<NodeId> numbers_in(const Step& step) const;
  void forget_how_weights_were_made();
  Write last_write(NodeId node) const;

  std::unique_ptr<TensorStore> store_;
  std::vector<OperatorKind> kinds_;
  PortableRecords portable_;
  std::vector<std::vector<NodeId>> nodes_on_;
  mutable std::deque<Node> nodes_;  // references stay valid as views are numbered
  mutable std::unordered_multimap<uint64_t, NodeId> nodes_by_place_;
  struct Number {
    NodeId node;
    double value;
    int64_t run;
    size_t next_step;
  };
  std::deque<Number> latest_numbers_;  // while the program is read
  std::vector<StepId> writer_;         // by snapshot
  std::multimap<uint64_t, const Parameter*> parameters_by_storage_;
};

// A number that a traced program holds as a tensor.
bool is_scalar_constant(const Program& program, NodeId node);

// Empty if they were not recorded or are damaged.
std::optional<Array> readable_values(const Program& program, const Tensor& tensor);
inline std::optional<Array> readable_values(const Program& program, NodeId node) {
  return readable_values(program, program.tensor(node));
}

// As deviation_beside_large(), and without holding either tensor. Empty if values are missing or damaged.
std::optional<double> recorded_deviation(const Program& first, NodeId a, const Program& second, NodeId b);
// Between two tensors of one program. Infinite if values are missing.
double deviation_within(const Program& program, NodeId a, NodeId b);

}  // namespace layerdiff
