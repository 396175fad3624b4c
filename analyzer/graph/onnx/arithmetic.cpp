// Operators that work element by element, or along some axes.
#include <numeric>

#include "analyzer/graph/onnx/meanings.h"

namespace layerdiff::onnx {
namespace {

// PyTorch's code had a number there. A bias may have one element too.
Value operand(Node& node, size_t input, int64_t most_dimensions) {
  const Geometry& geometry = node.recorded(input).geometry;
  const bool is_number =
      node.is_known(input) && geometry.numel() == 1 && std::ssize(geometry.shape) <= most_dimensions &&
      node.recorded(1 - input).geometry.shape == node.out().shape && (input == 1 || !node.is_known(1));
  return is_number ? node.number(input) : node.in(input);
}

Value commuting(Node& node, std::string_view spelling, int64_t most_dimensions) {
  Value self = operand(node, 0, most_dimensions), other = operand(node, 1, most_dimensions);
  if (!is_tensor(self)) std::swap(self, other);
  return node.call(spelling, {{"self", self}, {"other", other}});
}

Value bound_of(Node& node, const char* name, size_t input) {
  if (node.has(input)) return node.number(input);
  const Value* given = node.attribute(name);
  return given != nullptr ? *given : Value();
}

}  // namespace

Value add(Node& node) { return commuting(node, "add.Tensor", 0); }

Value multiply(Node& node) {
  if (const auto layer = scaled_integer_layer(node)) return *layer;
  return commuting(node, "mul.Tensor", 1);
}

Value subtract(Node& node) {
  const Value self = operand(node, 0, 0), other = operand(node, 1, 0);
  return is_tensor(self) ? node.call("sub.Tensor", {{"self", self}, {"other", other}})
                         : node.call("rsub.Scalar", {{"self", other}, {"other", self}});
}

Value divide(Node& node) {
  const Value self = node.in(0), other = operand(node, 1, 1);
  if (is_inexact(node.out().dtype)) return node.call("div.Tensor", {{"self", self}, {"other", other}});
  return node.call("div.Tensor_mode", {{"self", self}, {"other", other}, {"rounding_mode", "trunc"}});
}

Value power(Node& node) {
  const Value self = node.in(0), exponent = operand(node, 1, 1);
  require(is_inexact(dtype_of(self)) || dtype_of(self) == node.recorded(1).geometry.dtype);
  return node.call(is_tensor(exponent) ? "pow.Tensor_Tensor" : "pow.Tensor_Scalar",
                   {{"self", self}, {"exponent", exponent}});
}

Value modulo(Node& node) {
  return node.call(node.flag("fmod") ? "fmod.Tensor" : "remainder.Tensor",
                   {{"self", node.in(0)}, {"other", node.in(1)}});
}

Value of_all_inputs(Node& node) {
  Value result = expand(node.in(0), node.out().shape);
  const char* spelling = node.type() == "Max" ? "maximum" : node.type() == "Min" ? "minimum" : "add.Tensor";
  for (size_t input = 1; input < node.input_count(); ++input)
    result = node.call(spelling, {{"self", result}, {"other", node.in(input)}});
  return node.type() == "Mean" ? node.binary("div", result, {"", static_cast<double>(node.input_count())})
                               : result;
}

Value clip(Node& node) {
  if (!node.is_known(1) && !node.is_known(2) && (node.has(1) || node.has(2)))
    return node.call("clamp.Tensor",
                     {{"self", node.in(0)}, {"min", node.optional(1)}, {"max", node.optional(2)}});
  require((!node.has(1) || node.is_known(1)) && (!node.has(2) || node.is_known(2)));
  const Value low = bound_of(node, "min", 1), high = bound_of(node, "max", 2);
  if (low.kind == ValueKind::kNone && high.kind == ValueKind::kNone) return node.in(0);
  return node.call("clamp", {{"self", node.in(0)}, {"min", low}, {"max", high}});
}

Value gelu(Node& node) {
  return node.call("gelu", {{"self", node.in(0)}, {"approximate", node.text("approximate", "none")}});
}

Value hard_sigmoid(Node& node) {
  return hard_sigmoid_of(node, node.in(0), node.real("alpha", 0.2), node.real("beta", 0.5));
}

Value hard_sigmoid_of(Node& node, const Value& input, double alpha, double beta) {
  if (static_cast<float>(alpha) == 1.0F / 6 && beta == 0.5)
    return node.call("hardsigmoid", {{"self", input}});
  const Value line = node.binary("add", node.binary("mul", input, {"", alpha}), {"", beta});
  return node.call("clamp", {{"self", line}, {"min", 0}, {"max", 1}});
}

Value selu(Node& node) {
  constexpr float kAlpha = 1.6732632F, kGamma = 1.0507010F;
  const double alpha = node.real("alpha", kAlpha), gamma = node.real("gamma", kGamma);
  if (static_cast<float>(alpha) == kAlpha && static_cast<float>(gamma) == kGamma)
    return node.call("selu", {{"self", node.in(0)}});
  return node.call("elu", {{"self", node.in(0)}, {"alpha", alpha}, {"scale", gamma}});
}

Value softsign(Node& node) {
  return node.binary("div", node.in(0),
                     {"", node.binary("add", node.call("abs", {{"self", node.in(0)}}), {"", 1})});
}

Value swish(Node& node) {
  const double alpha = node.real("alpha", node.type() == "QuickGelu" ? 1.702 : 1);
  const Value input = node.in(0);
  if (alpha == 1) return node.call("silu", {{"self", input}});
  return node.binary("mul", input,
                     {"", node.call("sigmoid", {{"self", node.binary("mul", input, {"", alpha})}})});
}

Value leaky_by_channel(Node& node) {
  const Value input = node.in(0), slope = node.in(1);
  const int64_t count = numel(shape_of(slope)), channel_axis = 1 - rank_of(input);
  if (count == 1 ||
      (rank_of(input) > 1 && rank_of(slope) >= -channel_axis && size_of(slope, channel_axis) == count))
    return node.call("prelu", {{"self", input}, {"weight", node.reshape(slope, {count})}});
  const Value below =
      node.binary("mul", node.call("clamp", {{"self", input}, {"min"}, {"max", 0}}), {"", slope});
  return node.binary("add", node.call("relu", {{"self", input}}), {"", below});
}

Value is_infinite(Node& node) {
  const bool below = node.flag("detect_negative", true), above = node.flag("detect_positive", true);
  require(below || above);
  return node.call(below && above ? "isinf" : below ? "isneginf" : "isposinf", {{"self", node.in(0)}});
}

Value reduction(Node& node) {
  const std::string_view kind = node.type().substr(sizeof "Reduce" - 1);
  Value input = node.in(0);
  Shape axes = node.listed("axes", 1);
  const bool keeps = node.flag("keepdims", true), is_idle = node.flag("noop_with_empty_axes") && axes.empty();
  require(numel(shape_of(input)) > 0 && rank_of(input) > 0 &&
          (is_inexact(dtype_of(input)) || kind == "Sum" || kind == "Max" || kind == "Min" || kind == "Prod"));
  if (kind == "SumSquare") input = node.binary("mul", input, {"", input});
  if (is_idle) return kind == "L1" || kind == "L2" ? node.call("abs", {{"self", input}}) : input;
  if (axes.empty()) {
    axes.resize(rank_of(input));
    std::iota(axes.begin(), axes.end(), 0);
  }
  if (kind == "L1" || kind == "L2")
    return node.call("linalg_vector_norm",
                     {{"self", input}, {"ord", kind == "L1" ? 1 : 2}, {"dim", axes}, {"keepdim", keeps}});
  if (kind == "Prod") {
    for (const int64_t axis : axes)
      input = node.call("prod.dim_int", {{"self", input}, {"dim", axis}, {"keepdim", true}},
                        with_size(shape_of(input), axis, 1));
    return node.reshape(input, node.out().shape);
  }
  const char* spelling = kind == "Mean"        ? "mean.dim"
                         : kind == "Max"       ? "amax"
                         : kind == "Min"       ? "amin"
                         : kind == "LogSumExp" ? "logsumexp"
                                               : "sum.dim_IntList";
  Arguments arguments{{"self", input}, {"dim", axes}, {"keepdim", keeps}};
  // ATen would sum any integers as int64.
  if (kind == "Sum" && !is_inexact(dtype_of(input))) arguments.emplace_back("dtype", dtype_of(input));
  return node.call(spelling, std::move(arguments));
}

Value best_index(Node& node) {
  const int64_t axis = node.integer("axis", 0);
  const bool takes_last = node.flag("select_last_index");
  const Value input =
      takes_last ? node.alike("flip", {{"self", node.in(0)}, {"dims", Shape{axis}}}) : node.in(0);
  Value index = node.call(node.type() == "ArgMax" ? "argmax" : "argmin",
                          {{"self", input}, {"dim", axis}, {"keepdim", node.flag("keepdims", true)}});
  if (!takes_last) return index;
  return node.call("rsub.Scalar", {{"self", index}, {"other", size_of(input, axis) - 1}});
}

Value best_values(Node& node) {
  const int64_t count = node.has(1) ? node.number(1).integer : node.integer("k");
  const auto results = node.call_for("topk",
                                     {{"self", node.in(0)},
                                      {"k", count},
                                      {"dim", node.integer("axis", -1)},
                                      {"largest", node.flag("largest", true)},
                                      {"sorted", node.flag("sorted", true)}},
                                     {node.out(), {DType::kInt64, node.out().shape}});
  node.returns(1, results[1]);
  return results[0];
}

Value running_sum(Node& node) {
  const int64_t axis = node.number(1).integer;
  const bool is_reversed = node.flag("reverse");
  const auto in_order = [&](const Value& it) {
    return is_reversed ? node.call("flip", {{"self", it}, {"dims", Shape{axis}}}) : it;
  };
  const Value input = node.in(0);
  Arguments arguments{{"self", in_order(input)}, {"dim", axis}};
  if (dtype_of(input) == DType::kInt32) arguments.emplace_back("dtype", DType::kInt32);
  const Value sums = in_order(node.call("cumsum", std::move(arguments)));
  return node.flag("exclusive") ? node.binary("sub", sums, {"", input}) : sums;
}

// Before opset 13 it took all the axes from the given one on as one.
Value softmax(Node& node) {
  const bool flattens = (node.schema.name.starts_with("onnx::") ? node.opset : node.integer("opset")) < 13;
  Value input = node.in(0);
  int64_t axis = node.integer("axis", flattens ? 1 : -1);
  if (const int64_t first = axis_in(rank_of(input), axis); flattens && first + 1 < rank_of(input)) {
    const auto split = shape_of(input).begin() + first;
    input = node.reshape(
        input, {numel(Shape(shape_of(input).begin(), split)), numel(Shape(split, shape_of(input).end()))});
    axis = 1;
  }
  return node.reshape(node.alike(node.type() == "LogSoftmax" ? "log_softmax.int" : "softmax.int",
                                 {{"self", input}, {"dim", axis}}),
                      node.out().shape);
}

// A vector of zeros stays one.
Value lp_normalization(Node& node) {
  const int64_t axis = node.integer("axis", -1);
  const Value input = node.in(0);
  const Value norm =
      node.call("linalg_vector_norm",
                {{"self", input}, {"ord", node.integer("p", 2)}, {"dim", Shape{axis}}, {"keepdim", true}},
                with_size(shape_of(input), axis, 1));
  return node.binary("div", input, {"", node.alike("clamp_min", {{"self", norm}, {"min", 1e-300}})});
}

}  // namespace layerdiff::onnx
