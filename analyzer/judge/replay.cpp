#include "analyzer/judge/replay.h"

#include <algorithm>

#include "analyzer/tensor/stored_values.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

// A view of values that have come out in another size. Empty unless it only reorders the dimensions of
// `holder`, or adds or drops some of size 1.
std::optional<Array> viewed_alike(const Array& values, const Geometry& holder, const Geometry& view) {
  if (values.shape.size() != holder.shape.size() || holder.offset != view.offset ||
      holder.numel() != view.numel() || holder.dtype != view.dtype)
    return std::nullopt;
  std::vector<size_t> order;
  Shape shape = view.shape;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] == 1) continue;
    size_t from = 0;
    while (from < holder.shape.size() &&
           (holder.shape[from] != shape[dim] || holder.strides[from] != view.strides[dim] ||
            std::ranges::count(order, from) > 0))
      ++from;
    if (from == holder.shape.size()) return std::nullopt;
    order.push_back(from);
    shape[dim] = values.shape[from];
  }
  for (size_t dim = 0; dim < holder.shape.size(); ++dim) {
    if (holder.shape[dim] == 1) order.push_back(dim);
  }
  return numel(shape) == numel(values) ? std::optional(reshaped(permuted(values, order), shape))
                                       : std::nullopt;
}

const Value* opaque_part(const Value& value) {
  for (const Value& item : value.items) {
    if (const Value* part = opaque_part(item)) return part;
  }
  return value.kind == ValueKind::kOpaque && value.text != "Generator" ? &value : nullptr;
}

class Evaluation {
 public:
  Evaluation(const Replay& replay, const Changes& changes, StepResults& results)
      : replay_(replay), program_(replay.program), changes_(changes), results_(results) {}

  std::optional<Obstacle> obstacle;  // behind the Error, if that is the replay's own

  void execute(StepId id) {
    const Step& step = program_.steps[id];
    if (is_as_recorded(id)) as_recorded_.insert(id);
    if (results_.contains(id) || as_recorded_.contains(id)) return;
    std::vector<Array> outputs;
    if (const auto skipped = changes_.skipped.find(id); skipped != changes_.skipped.end()) {
      outputs = {value(skipped->second)};
    } else if (step.is(Op::kSkippedInReplay) && !step.operands.empty()) {
      outputs = {value(step.operands[0].node)};  // oneDNN has no float64
    } else {
      outputs = run_operator(id);
    }
    for (Array& output : outputs) output = with_noise(output);
    for (size_t index = 0; index < std::min(outputs.size(), step.outputs.size()); ++index) {
      const auto extra = changes_.added.find(step.outputs[index]);
      if (extra == changes_.added.end() || !comparable(outputs[index], extra->second)) continue;
      outputs[index] = combined(outputs[index], extra->second, std::plus<>());
    }
    results_[id] = std::move(outputs);
  }

  Array value(NodeId node) {
    if (const auto changed = changed_value(node)) return *changed;
    const Region& region = replay_.region;
    if (region.frontier.contains(node) || region.leaves.contains(node) || region.weights.contains(node)) {
      const std::optional<Array> given = replay_.input(node);
      if (!given) stop({Obstacle::kOtherShape});
      return with_noise(*given);
    }
    if (is_unchanged(node)) return with_noise(recorded(node));
    std::vector<std::pair<Array, Geometry>> parts;
    const auto add_part = [&](NodeId part, const Array& values) {
      parts.emplace_back(as_seen_through(values, program_.tensor(part), program_.tensor(node)),
                         program_.geometry(part));
    };
    if (const auto pieces = region.pieces.find(node); pieces != region.pieces.end()) {
      for (const NodeId piece : pieces->second) add_part(piece, value(piece));
    } else {
      for (const auto& [step, output] : program_.writes(node))
        add_part(output, output == node ? result(step, output) : value(output));
    }
    const Geometry& geometry = program_.geometry(node);
    if (parts.size() == 1 && parts[0].second == geometry) return parts[0].first;  // in whatever shape it came
    if (std::ranges::any_of(parts,
                            [](const auto& part) { return numel(part.first) != part.second.numel(); })) {
      const auto view =
          parts.size() == 1 ? viewed_alike(parts[0].first, parts[0].second, geometry) : std::nullopt;
      if (!view) stop({Obstacle::kOtherSize});
      return *view;
    }
    if (parts.empty() || !covers(parts[0].second, geometry)) {
      parts.emplace(parts.begin(), widened(program_.values(node)), geometry);  // for what no step wrote
    }
    return parts.size() == 1 ? project(parts[0].first, parts[0].second, geometry) : assemble(parts, geometry);
  }

 private:
  [[noreturn]] void stop(Obstacle found) {
    obstacle = std::move(found);
    throw Error("");
  }

  // A change to a tensor on the frontier shows in its views there too.
  std::optional<Array> changed_value(NodeId node) const {
    if (const auto exact = changes_.values.find(node); exact != changes_.values.end()) return exact->second;
    if (!replay_.region.frontier.contains(node)) return std::nullopt;
    for (const auto& [changed, values] : changes_.values) {
      if (program_.snapshot_id(changed) == program_.snapshot_id(node) &&
          covers(program_.geometry(changed), program_.geometry(node)))
        return project(as_seen_through(values, program_.tensor(changed), program_.tensor(node)),
                       program_.geometry(changed), program_.geometry(node));
    }
    return std::nullopt;
  }

  // Draws cannot be repeated, and a data set that was scaled whole need not be, for the little that is read.
  bool is_as_recorded(StepId id) const {
    const Step& step = program_.steps[id];
    if (changes_.skipped.contains(id) || has_changed_arguments(id)) return false;
    if (step.is_random()) return true;
    return step.run() == kNoRun && step.is(Op::kCopies | Op::kArithmetic) && !step.operands.empty() &&
           program_.numel(step.result()) >
               std::max(kBulkElements, kBulkRatio * program_.numel(replay_.region.result)) &&
           program_.has_values(step.result()) &&
           std::ranges::all_of(step.operands, [&](const Operand& in) { return is_unchanged(in.node); });
  }

  // Whether it comes from no link and no change, and so has the values that were recorded.
  bool is_unchanged(NodeId node) const {
    const auto is_touched = [&](NodeId other) {
      return program_.snapshot_id(other) == program_.snapshot_id(node);
    };
    const Region& region = replay_.region;
    if (std::ranges::any_of(changes_.values | std::views::keys, is_touched) ||
        std::ranges::any_of(region.frontier | std::views::keys, is_touched))
      return false;
    if (region.leaves.contains(node)) return true;
    const auto writes = as_recorded_.empty() ? std::vector<Program::Write>() : program_.writes(node);
    return writes.size() == 1 && as_recorded_.contains(writes[0].step) &&
           covers(program_.geometry(writes[0].output), program_.geometry(node));
  }

  Array recorded(NodeId node) const { return read_widened(program_.store(), program_.tensor(node)); }

  Array result(StepId step, NodeId output) {
    if (as_recorded_.contains(step)) return with_noise(recorded(output));
    const auto& outputs = program_.steps[step].outputs;
    const auto index = static_cast<size_t>(std::ranges::find(outputs, output) - outputs.begin());
    const auto known = results_.find(step);
    if (known == results_.end() || index >= known->second.size())
      stop({Obstacle::kFewerResults, program_.steps[step].schema->name});
    return known->second[index];
  }

  bool has_changed_arguments(StepId id) const {
    const auto next = changes_.arguments.lower_bound({id, 0});
    return next != changes_.arguments.end() && next->first.first == id;
  }

  std::vector<Array> run_operator(StepId id) {
    const Step& step = program_.steps[id];
    const std::string& name = step.schema->name;
    if (!step.is(Op::kReplayable)) stop({Obstacle::kImpure, name});
    // Such a tensor is recorded by its dense values, on which the operator does something else.
    if (const std::string& device = program_.snapshot(step.result()).device;
        device.ends_with(')') && !device.ends_with("(mkldnn)"))
      stop({Obstacle::kSpecialTensor, name, device});
    std::vector<Argument> arguments;
    for (size_t index = 0; index < step.op->arguments.size(); ++index) {
      const auto changed = changes_.arguments.find({id, index});
      auto operand = std::ranges::find(step.operands, index, &Operand::argument);
      arguments.push_back(
          convert(changed != changes_.arguments.end() ? changed->second : step.op->arguments[index],
                  [&](const Tensor& tensor) {
                    if (operand != step.operands.end() && operand->argument == index) {
                      return value((operand++)->node);
                    }
                    return make_zeros(widened(tensor.geometry.dtype), tensor.geometry.shape);
                  }));
    }
    Engine* engine = replay_.engine.get();
    if (engine == nullptr) throw Error(replay_.engine.failure());
    try {
      return engine->run(name, step.schema->overload, arguments);
    } catch (const std::exception& failure) {
      stop({Obstacle::kFailed, name, std::string(split(failure.what(), '\n')[0])});
    }
  }

  Argument convert(const Value& value, const std::function<Array(const Tensor&)>& values_of) {
    if (const Value* opaque = opaque_part(value)) stop({Obstacle::kOpaqueArgument, "", opaque->text});
    return argument_of(value, values_of);
  }

  Array with_noise(const Array& array) {
    if (changes_.noise == 0 || !is_inexact(array.dtype)) return array;
    return layerdiff::with_noise(array, changes_.noise, ++seed_);
  }

  const Replay& replay_;
  const Program& program_;
  const Changes& changes_;
  StepResults& results_;
  std::set<StepId> as_recorded_;
  uint64_t seed_ = 0;  // a fixed seed, since a verdict must repeat
};

}  // namespace

Argument argument_of(const Value& value, const std::function<Array(const Tensor&)>& values_of) {
  if (value.items.empty() && opaque_part(value) != nullptr) throw Error(value.text);
  Argument argument{
      value.kind, value.integer, value.real, value.imaginary, {value.text.begin(), value.text.end()}};
  if (value.kind == ValueKind::kTensor) argument.array = values_of(value.tensor);
  for (const Value& item : value.items) argument.items.push_back(argument_of(item, values_of));
  return argument;
}

std::variant<Array, Obstacle> Replay::run(NodeId node, const Changes& changes, StepResults& results) const {
  Evaluation evaluation(*this, changes, results);
  try {
    for (const StepId step : region.steps) evaluation.execute(step);
    return evaluation.value(node);
  } catch (const Error& failure) {
    return evaluation.obstacle.value_or(Obstacle{Obstacle::kError, "", failure.what()});
  }
}

RecordedReplay::RecordedReplay(const Program& program, std::vector<StepId> steps, LazyEngine& engine)
    : region_{program.result(steps.back()), std::move(steps)},
      replay_{program, region_, engine, [this](NodeId node) {
                const TensorStore& store = replay_.program.store();
                const Tensor& tensor = replay_.program.tensor(node);
                return region_.weights.contains(node) ? read_widened_weight(store, tensor, DType::kFloat32)
                                                      : read_widened(store, tensor);
              }} {
  const auto is_inside = [&](Program::Write write) {
    return std::ranges::binary_search(region_.steps, write.step);
  };
  for (const StepId id : region_.steps) {
    for (const Operand& operand : program.steps[id].operands) {
      std::vector<NodeId> inside;
      program.for_each_write(operand.node, [&](Program::Write write) {
        if (is_inside(write)) inside.insert(inside.begin(), write.output);
        return is_inside(write);
      });
      if (inside.empty()) {
        (operand.is_weight ? region_.weights : region_.leaves).insert(operand.node);
      } else if (inside.back() != operand.node) {
        region_.pieces[operand.node] = std::move(inside);
      }
    }
  }
}

bool RecordedReplay::has_inputs() const {
  const auto has_values = [&](NodeId node) { return replay_.program.has_values(node); };
  return std::ranges::all_of(region_.leaves, has_values) && std::ranges::all_of(region_.weights, has_values);
}

}  // namespace layerdiff
