#include "analyzer/graph/ggml/opening.h"

#include <utility>

#include "analyzer/graph/ggml/table.h"
#include "recorder/error.h"

namespace layerdiff::ggml {
namespace {

using Contents = std::map<int64_t, Hash>;

// Empty if the table has no meaning for it, or a tensor is past the size limit.
std::optional<Value> attempt(const std::function<Value()>& action) try {
  return action();
} catch (const Unsupported&) {
  return std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

class Opener {
 public:
  explicit Opener(const ProcessTrace& trace) : all_(trace), caches_(all_), events_(all_.made.events) {
    for (const Event& event : trace.events) {
      if (const auto* op = std::get_if<Operator>(&event)) survey(*op);
      if (const auto* enter = std::get_if<Enter>(&event)) model_ = enter->scope.module;
      const auto* leave = std::get_if<Leave>(&event);
      for (const NamedTensor& output : leave != nullptr ? leave->outputs : std::vector<NamedTensor>())
        all_.returned.insert(output.tensor.snapshot);
    }
  }

  void open_all() {
    const std::span<const Event> events = all_.recorded.events;
    for (auto event = events.begin(); event != events.end() && model_ != 0; ++event) {
      if (const auto* op = std::get_if<Operator>(&*event); op != nullptr && is_leaf(*op)) add_leaf(*op);
      const auto* enter = std::get_if<Enter>(&*event);
      if (enter == nullptr) continue;
      const auto end = std::find_if(event, events.end(),
                                    [](const Event& it) { return std::holds_alternative<Leave>(it); });
      if (end == events.end()) break;
      std::vector<const Operator*> graph;
      for (; event != end; ++event) {
        if (const auto* op = std::get_if<Operator>(&*event)) graph.push_back(op);
      }
      open_graph(*enter, graph, std::get<Leave>(*end));
    }
  }

  void move_into(ProcessTrace& trace) && { std::move(all_).move_into(trace); }

 private:
  bool is_leaf(const Operator& op) const { return all_.recorded.schemas[op.schema].name == kLeaf; }
  const Contents& contents_of(const Tensor& tensor) const {
    return all_.recorded.snapshots[tensor.snapshot].pieces;
  }

  void survey(const Operator& op) {
    for (const Value& argument : op.arguments) {
      if (is_tensor(argument)) all_.readers[argument.tensor.snapshot].push_back(&op);
    }
    const auto place = place_in(all_.recorded.schemas[op.schema], op);
    if (place && !op.written.empty()) all_.formats[op.written[0].snapshot] = place->format;
    if (place && !is_leaf(op)) written_storages_.insert(place->storage);
  }

  // Not every program marks its weights and its inputs. A leaf may also be the result of an earlier graph.
  void add_leaf(const Operator& op) {
    const auto place = place_in(all_.recorded.schemas[op.schema], op);
    if (!place || op.written.size() != 1 || op.arguments.size() < 2) return;
    const Tensor& tensor = op.written[0];
    Leaf leaf{op.arguments[0].text, static_cast<Role>(op.arguments[1].integer), *place};
    const bool is_state = leaf.role == Role::kState;
    if (const auto earlier = results_.find(contents_of(tensor)); is_state && earlier != results_.end()) {
      all_.opened[tensor.snapshot] = earlier->second;
      return;
    }
    if (is_state && !written_storages_.contains(place->storage)) {
      const bool is_weight =
          is_inexact(tensor.geometry.dtype) && (has_marked_inputs_ || place->format.rounds());
      leaf.role = is_weight ? Role::kWeight : Role::kInput;
    }
    const auto same = is_state ? unmarked_.find({place->storage, contents_of(tensor)}) : unmarked_.end();
    if (leaf.role == Role::kWeight && same != unmarked_.end()) {
      all_.opened[tensor.snapshot] = same->second;
    } else if (leaf.role == Role::kWeight) {
      all_.add_weight(tensor, leaf, model_);
      if (is_state && all_.opened.contains(tensor.snapshot))
        unmarked_[{place->storage, contents_of(tensor)}] = all_.opened[tensor.snapshot];
    }
    all_.leaves[tensor.snapshot] = std::move(leaf);
  }

  void open_graph(const Enter& enter, const std::vector<const Operator*>& graph, const Leave& leave) {
    has_marked_inputs_ |= !enter.inputs.empty();
    for (const Operator* op : graph) {
      if (is_leaf(*op)) add_leaf(*op);
    }
    const size_t first_event = events_.size();
    events_.emplace_back(Enter{enter.scope, enter.method});
    for (const Operator* op : graph) {
      if (!is_leaf(*op) && !all_.absorbed.contains(op)) open_node(*op);
    }
    announce_inputs(enter, std::get<Enter>(events_[first_event]));
    finish(leave);
  }

  // Masks and positions have become constants.
  void announce_inputs(const Enter& recorded, Enter& enter) {
    for (const auto& [name, tensor] : recorded.inputs) {
      const auto opened = all_.opened.contains(tensor.snapshot) ? try_open(tensor) : std::nullopt;
      if (opened)
        enter.inputs.push_back({name, trimmed_to(*opened, is_inexact(dtype_of(*opened)) ? 3 : 2).tensor});
    }
  }

  void finish(Leave leave) {
    for (const auto& [name, tensor] : std::exchange(leave.outputs, {})) {
      const auto opened = try_open(tensor);
      if (opened) leave.outputs.push_back({name, trimmed_to(*opened, 3).tensor});
      if (opened && !contents_of(tensor).empty())
        results_[contents_of(tensor)] = all_.opened[tensor.snapshot];
    }
    events_.emplace_back(std::move(leave));
  }

  std::optional<Value> try_open(const Tensor& tensor) {
    return attempt([&] { return all_.open(tensor); });
  }

  void open_node(const Operator& op) {
    Node node(all_, caches_, op);
    if (attempt([&] { return open(node), Value(); })) return;
    // The caches and tables that it has made stay, since later nodes share them.
    events_.erase(events_.begin() + static_cast<ptrdiff_t>(node.kernel.first_event), events_.end());
    add_opaque(op);
  }

  void open(Node& node) {
    const auto place = place_in(node.schema, node.op);
    if (place && node.type() == "SET_ROWS") {
      all_.open(node.recorded(0));
      return caches_.note_rows(node.recorded(0), node.numbers(1), *place);
    }
    const SnapshotId own = node.result().snapshot;
    const bool is_copy = node.type() == "CPY" && !node.is_cache(0);
    if (is_copy && place && !all_.readers.contains(own) && !all_.returned.contains(own)) {
      all_.open(node.recorded(0));
      return caches_.note_copy(node.recorded(0), *place);
    }
    if (is_copy && node.is_given(0) && makes_mask(node)) {
      all_.leaves[own].role = Role::kInput;
      return;
    }
    const Row* row = row_for(node.type());
    if (row == nullptr || node.input_count() > row->most_inputs) throw Unsupported();
    const auto first_own = static_cast<SnapshotId>(all_.made.snapshots.size());
    take_result(node, row->meaning(node), first_own);
    all_.absorbed.insert(node.parts.begin(), node.parts.end());
    node.kernel.end_event = events_.size();
    all_.add_record(node.schema.name, arguments_of(node.kernel),
                    {.scope = node.op.scope, .results = {tensor_value(node.kernel.result)}});
    note_write(*node.parts.back());
  }

  // A step's result gets the recorded values. A view of an earlier tensor stays one, if it is in order.
  void take_result(Node& node, Value value, SnapshotId first_own) {
    const Tensor& recorded = node.result();
    require(value.tensor.geometry.numel() == recorded.geometry.numel() &&
            dtype_of(value) == node.out().dtype);
    const auto fill = [&] {
      if (value.tensor.snapshot >= first_own && all_.made.snapshots[value.tensor.snapshot].pieces.empty())
        all_.give_values(value.tensor, recorded);
    };
    fill();
    if (!value.tensor.geometry.is_contiguous()) {
      value = node.alike("clone", {{"self", value}});
      fill();
    }
    node.kernel.result = value.tensor;
    const auto format = all_.formats.find(recorded.snapshot);
    node.keeps_in(format != all_.formats.end() ? format->second : Format::of(recorded.geometry.dtype), 1);
    all_.opened[recorded.snapshot] = value.tensor;
  }

  // If that fails, whoever reads the place finds no source.
  void note_write(const Operator& op) {
    const auto place = place_in(all_.recorded.schemas[op.schema], op);
    if (place && !op.written.empty())
      attempt([&] { return caches_.note_copy(op.written[0], *place), Value(); });
  }

  void add_opaque(const Operator& op) {
    const Schema& schema = all_.recorded.schemas[op.schema];
    NamedValues arguments;
    for (size_t index = 0; index < op.arguments.size(); ++index) {
      Value argument = op.arguments[index];
      // Only a damaged trace has a list of tensors.
      std::erase_if(argument.items, [](const Value& item) { return item.kind != ValueKind::kInt; });
      if (is_tensor(argument))
        argument =
            attempt([&] { return Node(all_, caches_, op).in(index); }).value_or(Value{ValueKind::kOpaque});
      arguments.emplace_back(schema.arguments[index].name, std::move(argument));
    }
    Operator kept{.scope = op.scope};
    const auto result = op.written.empty() ? std::nullopt : try_open(op.written[0]);
    if (result) kept.results = {trimmed_to(*result, 3)}, kept.written = {kept.results[0].tensor};
    all_.add_record(schema.name, arguments, kept);
    kept.written.clear();
    all_.add_record(schema.name, {}, kept);
    note_write(op);
  }

  Rewriting all_;
  Caches caches_;
  std::vector<Event>& events_;
  ModuleId model_ = 0;
  bool has_marked_inputs_ = false;
  std::set<int64_t> written_storages_;
  std::map<Contents, Tensor> results_;
  std::map<std::pair<int64_t, Contents>, Tensor> unmarked_;  // weights, by storage too
};

}  // namespace

bool is_runtimes(const ProcessTrace& trace) { return trace.properties.contains(kRuntimeProperty); }

void open_nodes(ProcessTrace& trace) {
  Opener opener(trace);
  opener.open_all();
  std::move(opener).move_into(trace);
}

}  // namespace layerdiff::ggml
