#include "analyzer/training/calls.h"

#include <cmath>
#include <ranges>

#include "analyzer/judge/replay.h"
#include "analyzer/tensor/stored_values.h"

namespace layerdiff {
namespace {

bool has_matching_lists(const Operator& op, const OperatorKind& kind) {
  const auto is_alike = [](const Value& a, const Value& b) {
    return a.kind == ValueKind::kTensor && a.tensor.geometry.shape == b.tensor.geometry.shape &&
           a.tensor.geometry.dtype == b.tensor.geometry.dtype;
  };
  for (size_t index = 0; index < op.arguments.size(); ++index) {
    const std::vector<Value>&items = op.arguments[index].items, &first = op.arguments[0].items;
    if (!items.empty() &&
        (kind.has_role(index, Arg::kStepCounts) ? items.size() != first.size()
                                                : !std::ranges::equal(items, first, is_alike)))
      return false;
  }
  return true;
}

Array multiplied(const Array& a, const Array& b) {
  if (real_count(a) != real_count(b)) cannot_run();
  return combined(a, b, std::multiplies<>());
}

void mark_tracked(Argument& argument, const Value& value, const Tracking& tracking, size_t& count,
                  std::vector<Tensor>& tracked) {
  if (value.kind == ValueKind::kTensor && (tracking.operands & Tracking::bit(count++)) != 0 &&
      is_inexact(value.tensor.geometry.dtype)) {
    argument.is_tracked = true;
    tracked.push_back(value.tensor);
  }
  for (size_t item = 0; item < value.items.size(); ++item)
    mark_tracked(argument.items[item], value.items[item], tracking, count, tracked);
}

// What dropout multiplied each element by. Only the backward pass shows that for an element that was zero.
Array dropout_factors(const TrainingStep& step, const Operator& op, const Shape& shape) {
  const Value* rate = step.program->kind(op.schema).argument(op, Arg::kRate | Arg::kAttentionDropout);
  const double kept = rate != nullptr ? 1 / (1 - rate->real) : NAN;
  for (const Operator* derivative : step.derivatives_of(op)) {
    const std::vector<Tensor> reads = step.reads_of(*derivative);
    if (!step.program->kind(derivative->schema).is(Op::kMultiply | Op::kDropout) || reads.size() != 2 ||
        reads[1].geometry.shape.size() != shape.size())
      continue;
    // The mask of whole channels is broadcast.
    Tensor mask = reads[1];
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      if (mask.geometry.shape[dim] != shape[dim]) mask.geometry.strides[dim] = 0;
    }
    mask.geometry.shape = shape;
    Array values = to_doubles(step.program->values(mask));
    if (mask.geometry.dtype == DType::kBool) return mapped(values, [&](double flag) { return flag * kept; });
    const double tolerance = kept * kUpdateEpsilons * epsilon(mask.geometry.dtype);
    if (std::ranges::all_of(doubles(values),
                            [&](double value) { return value == 0 || std::abs(value - kept) <= tolerance; }))
      return values;
  }
  cannot_run();
}

// Empty unless the operator is dropout that draws.
std::optional<Tensor> dropout_input(const TrainingStep& step, const Operator& op) {
  const OperatorKind& kind = step.program->kind(op.schema);
  const std::vector<Tensor> reads = step.reads_of(op);
  return kind.is(Op::kDropout) && kind.is_random(op) && !reads.empty() ? std::optional(reads[0])
                                                                       : std::nullopt;
}

class EngineCall {
 public:
  EngineCall(const TrainingStep& step, const Operator& op, LazyEngine& engine, bool in_float32 = false)
      : step_(step),
        op_(op),
        program_(*step.program),
        kind_(program_.kind(op.schema)),
        schema_(program_.trace.schemas[op.schema]),
        engine_(engine.get()) {
    if (engine_ == nullptr ||
        !(kind_.is(Op::kReplayable) || (kind_.is(Op::kFusedUpdate) && has_matching_lists(op, kind_))))
      cannot_run();
    for (size_t index = 0; index < op.arguments.size(); ++index) {
      arguments_.push_back(argument_of(op.arguments[index], [&](const Tensor& tensor) {
        if (!schema_.arguments[index].read)
          return make_zeros(widened(tensor.geometry.dtype), tensor.geometry.shape);
        if (kind_.is(Op::kKeepsDTypes)) return program_.values(tensor);
        const Array values = read_widened(program_.store(), tensor);
        return in_float32 ? narrowed(values, DType::kFloat32).value_or(values) : values;
      }));
    }
  }

  std::vector<Array> run() && {
    const std::string_view name = name_with_draws();
    return engine_->run(name, schema_.overload, arguments_);
  }

  std::vector<std::pair<Tensor, Array>> pull_back(std::span<const Array> gradients) && {
    std::vector<Tensor> tracked;
    for (size_t index = 0, count = 0; index < arguments_.size(); ++index)
      mark_tracked(arguments_[index], op_.arguments[index], op_.tracking, count, tracked);
    const std::string_view name = name_with_draws();
    std::vector<std::pair<Tensor, Array>> found;
    for (size_t index = 0;
         Array& gradient : engine_->pull_back(name, schema_.overload, arguments_, gradients)) {
      if (gradient.data) found.emplace_back(tracked.at(index), std::move(gradient));
      ++index;
    }
    return found;
  }

 private:
  // Adds the arguments that this spelling needs.
  std::string_view name_with_draws() {
    if (!kind_.is_random(op_)) return schema_.name;
    const auto spelling = with_dropout_mask(schema_);
    if (!spelling || arguments_[0].array.shape.size() < 2 || arguments_[1].array.shape.size() < 2)
      cannot_run();
    Shape scores = arguments_[0].array.shape;
    scores.back() = arguments_[1].array.shape.end()[-2];
    for (size_t index = 0; index < arguments_.size(); ++index) {
      Array& mask = arguments_[index].array;
      if (kind_.has_role(index, Arg::kMask) && mask.dtype == DType::kBool)
        mask = narrowed(mapped(mask, [](double flag) { return flag != 0 ? 0 : -HUGE_VAL; }),
                        arguments_[0].array.dtype)
                   .value_or(mask);
    }
    const Array kept =
        mapped(dropout_factors(step_, op_, scores), [](double factor) { return factor != 0 ? 1.0 : 0.0; });
    arguments_.insert(arguments_.begin() + static_cast<ptrdiff_t>(spelling->position),
                      {.kind = ValueKind::kTensor, .array = as_flags(kept).value_or(kept)});
    return spelling->name;
  }

  const TrainingStep& step_;
  const Operator& op_;
  const Program& program_;
  const OperatorKind& kind_;
  const Schema& schema_;
  Engine* engine_;
  std::vector<Argument> arguments_;
};

}  // namespace

std::vector<Tensor> outputs_of(const Operator& op) {
  std::vector<Tensor> outputs;
  for (const Value& result : op.results)
    for_each_tensor(result, [&](const Tensor& tensor) { outputs.push_back(tensor); });
  const auto returned = std::ssize(outputs);
  for (const Tensor& tensor : op.written) {
    if (std::count(outputs.begin(), outputs.begin() + returned, tensor) == 0) outputs.push_back(tensor);
  }
  return outputs;
}

std::vector<Array> results_of(const TrainingStep& step, const Operator& op, LazyEngine& engine) {
  const auto input = dropout_input(step, op);
  if (!input) return EngineCall(step, op, engine).run();
  std::vector<Array> results{
      multiplied(step.program->values(*input), dropout_factors(step, op, input->geometry.shape))};
  for (const Tensor& mask : op.written | std::views::drop(1)) results.push_back(step.program->values(mask));
  return results;
}

std::vector<std::pair<Tensor, Array>> pulled_back(const TrainingStep& step, const Operator& op,
                                                  std::span<const Array> gradients, LazyEngine& engine,
                                                  bool in_float32) {
  const auto input = dropout_input(step, op);
  if (!input || !gradients[0].data) return EngineCall(step, op, engine, in_float32).pull_back(gradients);
  return {{*input, multiplied(gradients[0], dropout_factors(step, op, input->geometry.shape))}};
}

}  // namespace layerdiff
