#include "analyzer/graph/onnx/opening.h"

#include <ranges>
#include <utility>

#include "analyzer/graph/foreign/runtime.h"
#include "analyzer/graph/onnx/table.h"
#include "analyzer/tensor/metrics.h"
#include "common/onnx_records.h"
#include "recorder/error.h"

namespace layerdiff::onnx {
namespace {

class Opener {
 public:
  explicit Opener(const ProcessTrace& trace) : all_(trace), events_(all_.made.events) {
    for (const Event& event : trace.events) {
      const auto* leave = std::get_if<Leave>(&event);
      for (const NamedTensor& output : leave != nullptr ? leave->outputs : std::vector<NamedTensor>())
        returned_.insert(output.tensor.snapshot);
      if (leave != nullptr && leave->outcome == Outcome::kThrew) failed_.insert(leave->call);
    }
  }

  void operator()(const auto&) {}  // no such trace has them

  void operator()(const Parameter& weight) {
    all_.constants.insert(weight.tensor.snapshot);
    all_.names[weight.tensor.snapshot] = weight.name;
    all_.declare_weight(all_.open(weight.tensor), weight.name, weight.module);
  }

  void operator()(Enter enter) {
    scope_ = enter.scope;
    first_event_ = events_.size();
    for (NamedTensor& input : enter.inputs) input.tensor = all_.open(input.tensor);
    events_.emplace_back(std::move(enter));
  }

  void operator()(Leave leave) {
    for (NamedTensor& output : leave.outputs) {
      const Tensor recorded = output.tensor;
      all_.opened[recorded] = output.tensor = open_as_recorded(all_, recorded, scope_);
      all_.scalings.erase(recorded);
    }
    drop_unread_steps(leave);
    events_.emplace_back(std::move(leave));
  }

  void operator()(const Operator& op) {
    if (failed_.contains(scope_.call)) {
      Operator no_step = op;
      no_step.written.clear();
      return add_as_recorded(std::move(no_step));
    }
    Node node(all_, op);
    if (node.schema.name == kHostOutput && open_host_output(node)) return;
    const Row* row = op.threw ? nullptr : row_for(node.schema);
    note_precision(node);
    const bool is_done = row != nullptr && (fold(node, *row) || open(node, *row));
    for (const Tensor& result : op.written) all_.producers[result.snapshot] = &op;
    // What has no meaning is left to the node itself.
    Operator rest = op;
    std::erase_if(rest.written,
                  [&](const Tensor& result) { return is_done && all_.opened.contains(result); });
    if (!is_done || !rest.written.empty()) add_as_recorded(rest);
    if (op.scope.site == 0 || op.threw) return;
    for (Value& input : std::span(rest.arguments).first(node.input_count())) input = {};
    rest.written.clear();
    add_as_recorded(std::move(rest));
  }

  void move_into(ProcessTrace& trace) && { std::move(all_).move_into(trace); }

 private:
  void add_as_recorded(Operator op) {
    TensorVisitor{[&](Tensor& tensor) { tensor = open_as_recorded(all_, tensor, op.scope); }}(op.arguments);
    if (!op.written.empty())
      std::erase_if(op.results, [&](const Value& it) {
        return is_tensor(it) && std::ranges::count(op.written, it.tensor) == 0;
      });
    TensorVisitor{[&](Tensor& tensor) { tensor = all_.open(tensor); }}(op.results, op.written);
    events_.emplace_back(std::move(op));
  }

  void note_precision(Node& node) {
    const bool in_halves = node.computes_halves();
    for (const Tensor& result : node.op.written) {
      if (in_halves && result.geometry.dtype == DType::kFloat32) all_.halves.insert(result.snapshot);
    }
    if (std::exchange(in_halves_, in_halves) != in_halves)
      events_.emplace_back(Settings{{{kStandsForHalves, in_halves ? "on" : "off"}}});
  }

  // The host's result where the twin's is another. If that is rounding it is a copy, which says by how much.
  bool open_host_output(Node& node) try {
    const auto own = node.wants(0) ? all_.values(node.op.results[0].tensor) : std::nullopt;
    const double drift = own ? deviation(node.values(0), *own) : INFINITY;
    if (!(drift <= std::max(kTwinDrift, kReducedKernelEpsilons * epsilon(node.out().dtype)))) return false;
    const Value copy = node.alike("clone", {{"self", node.in(0)},
                                            {"memory_format"},
                                            {"drift", drift},
                                            {"has_other_layout", node.op.arguments.back()}});
    all_.take_values(copy.tensor.snapshot, node.op.results[0].tensor);
    all_.opened[node.op.results[0].tensor] = copy.tensor;
    return true;
  } catch (const Unsupported&) {
    return false;
  }

  // What is computed from constants is a weight, and from shapes a number of the code, as both are in
  // PyTorch.
  bool fold(Node& node, const Row& row) {
    const Operator& op = node.op;
    bool is_constant = row.traits != Row::kGivesSizes, is_known = row.traits != Row::kMakesValues;
    for (size_t input = 0; input < node.input_count() && row.traits != Row::kGivesSizes; ++input) {
      is_known &= !node.has(input) || node.is_known(input);
      is_constant &= !node.has(input) || all_.constants.contains(op.arguments[input].tensor.snapshot);
    }
    const auto is_small = [](const Tensor& it) {
      return it.geometry.numel() <= kMostSizes && it.geometry.shape.size() <= 1;
    };
    if (!is_known ||
        (!is_constant && row.traits != Row::kGivesSizes && !std::ranges::all_of(op.written, is_small)))
      return false;
    for (size_t index = 0; index < op.written.size(); ++index) {
      const Tensor& result = op.written[index];
      (is_constant ? all_.constants : all_.sizes).insert(result.snapshot);
      const Tensor opened = all_.open(result);
      if (!is_constant) continue;
      const auto [first, is_new] = folded_.try_emplace(
          {op.scope.site, index, all_.recorded.snapshots[result.snapshot].pieces}, opened);
      if (first->second.geometry == opened.geometry) all_.opened[result] = first->second;
      const Module& module = all_.recorded.modules[op.scope.module];
      const std::string& name = all_.names[result.snapshot] =
          node.has(0) ? all_.names[op.arguments[0].tensor.snapshot] : module.name;
      if (is_new) all_.declare_weight(opened, name, op.scope.module);
    }
    return true;
  }

  bool open(Node& node, const Row& row) {
    const size_t first_event = events_.size();
    const auto first_snapshot = static_cast<SnapshotId>(all_.made.snapshots.size());
    try {
      const auto held = row.traits == Row::kKeepsLevels && node.has(0) ? all_.scalings.find(node.recorded(0))
                                                                       : all_.scalings.end();
      if (held != all_.scalings.end() && held->second.axis < 0) {
        node.result_scaling = held->second;
        node.replace_inputs({tensor_value(all_.open(held->first))});
      }
      node.returns(0, row.open(node));
      require(node.has_read_all());
      std::erase_if(node.results, [&](const auto& result) { return !node.wants(result.first); });
      for (const auto& [output, value] : node.results) {
        const Geometry& recorded = node.op.results[output].tensor.geometry;
        require(is_tensor(value) && shape_of(value) == recorded.shape && recorded.is_contiguous() &&
                recorded.offset == 0 &&
                dtype_of(value) == (output == 0 && node.result_scaling ? DType::kFloat32 : recorded.dtype) &&
                value.tensor.geometry.fits(all_.made.snapshots[value.tensor.snapshot].bytes));
      }
      for (const auto& [output, value] : node.results) take_result(node, output, value, first_snapshot);
      return true;
    } catch (const Unsupported&) {  // NOLINT(bugprone-empty-catch): the node is taken back below
    } catch (const Error&) {        // NOLINT(bugprone-empty-catch): a tensor past the size limit
    }
    // Weights that it has made stay, since later nodes share them.
    const auto dropped =
        std::ranges::remove_if(events_.begin() + static_cast<ptrdiff_t>(first_event), events_.end(),
                               [](const Event& event) { return std::holds_alternative<Operator>(event); });
    events_.erase(dropped.begin(), dropped.end());
    for (const Tensor& result : node.op.written) all_.opened.erase(result), all_.scalings.erase(result);
    return false;
  }

  // A step's result gets the recorded values. A view of an earlier tensor stays one, unless the host is given
  // it.
  void take_result(Node& node, size_t output, Value value, SnapshotId first_own) {
    const Tensor& recorded = node.op.results[output].tensor;
    const auto is_blank = [&](SnapshotId id) {
      const StoredSnapshot& snapshot = all_.made.snapshots[id];
      return id >= first_own && snapshot.origin == SnapshotOrigin::kOperator && snapshot.pieces.empty();
    };
    const auto is_whole = [&](const Tensor& it) {
      return it.geometry.is_contiguous() &&
             it.geometry.dense_bytes() == all_.made.snapshots[it.snapshot].bytes;
    };
    const auto scaling = output == 0 ? node.result_scaling : std::nullopt;
    if (is_blank(value.tensor.snapshot) && !is_whole(value.tensor) && !scaling &&
        fill_through(value.tensor, recorded)) {
      if (returned_.contains(recorded.snapshot)) value = node.alike("clone", {{"self", value}});
    } else if (is_blank(value.tensor.snapshot) ? !is_whole(value.tensor)
                                               : returned_.contains(recorded.snapshot) && !scaling) {
      value = node.alike("clone", {{"self", value}});
    }
    if (is_blank(value.tensor.snapshot) && is_whole(value.tensor)) {
      if (scaling) {
        hold_as_numbers(all_, recorded, *scaling, value.tensor);
      } else {
        all_.take_values(value.tensor.snapshot, recorded);
      }
    }
    all_.opened[recorded] = value.tensor;
    if (scaling) all_.scalings[recorded] = *scaling;
  }

  // For a result that is a step's in another order.
  bool fill_through(const Tensor& view, const Tensor& recorded) {
    const auto values = all_.values(recorded);
    return values && all_.fill_through(view, *values);
  }

  // Some meanings reach past the nodes before them, and few hosts ask for every output.
  void drop_unread_steps(const Leave& leave) {
    std::set<SnapshotId> needed, lost;
    for (const NamedTensor& output : leave.outputs) needed.insert(output.tensor.snapshot);
    const bool needs_all = all_.recorded.unread.contains(leave.call);
    for (Event& event : events_ | std::views::drop(first_event_) | std::views::reverse) {
      auto* op = std::get_if<Operator>(&event);
      if (op == nullptr || op->written.empty()) continue;
      // What is no tensor passes from node to node unseen.
      if (needs_all ||
          !std::ranges::all_of(op->results, [](const Value& it) { return it.kind != ValueKind::kOpaque; }) ||
          std::ranges::any_of(op->written, [&](const Tensor& it) { return needed.contains(it.snapshot); })) {
        for (const Value& argument : op->arguments)
          for_each_tensor(argument, [&](const Tensor& it) { needed.insert(it.snapshot); });
      } else {
        for (const Tensor& result : op->written) lost.insert(result.snapshot);
      }
    }
    const auto dropped = std::ranges::remove_if(
        events_.begin() + static_cast<ptrdiff_t>(first_event_), events_.end(), [&](const Event& event) {
          const auto* op = std::get_if<Operator>(&event);
          return op != nullptr && !op->results.empty() &&
                 std::ranges::all_of(op->results, [&](const Value& it) {
                   return !is_tensor(it) || lost.contains(it.tensor.snapshot);
                 });
        });
    events_.erase(dropped.begin(), dropped.end());
  }

  Rewriting all_;
  std::vector<Event>& events_;
  std::set<SnapshotId> returned_;
  std::set<uint64_t> failed_;
  std::map<std::tuple<SiteId, size_t, std::map<int64_t, Hash>>, Tensor>
      folded_;   // so that all calls share them
  Scope scope_;  // of the call
  size_t first_event_ = 0;
  bool in_halves_ = false;
};

}  // namespace

bool is_runtimes(const ProcessTrace& trace) { return trace.properties.contains(kRuntimeProperty); }

void open_nodes(ProcessTrace& trace) {
  Opener opener(trace);
  for (const Event& event : trace.events) std::visit(opener, event);
  std::move(opener).move_into(trace);
}

bool states_scale(const ProcessTrace& trace, size_t event) {
  const Operator* node = node_at(trace, event);
  return node != nullptr && trace.schemas[node->schema].name.find("::Q") != std::string::npos;
}

}  // namespace layerdiff::onnx
