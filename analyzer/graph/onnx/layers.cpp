// Products, convolutions, pooling and norms.
#include <utility>

#include "analyzer/graph/onnx/meanings.h"

namespace layerdiff::onnx {
namespace {

// A kernel that slides over the axes after the first two.
struct Window {
  Window(Node& node, const Value& input, Shape sizes)
      : count(std::ssize(sizes)),
        kernel(std::move(sizes)),
        strides(node.integers("strides", Shape(count, 1))),
        dilations(node.integers("dilations", Shape(count, 1))),
        auto_pad(node.text("auto_pad", "NOTSET")) {
    const Shape pads = node.integers("pads", Shape(2 * count));
    require(count >= 1 && count <= 3 && rank_of(input) == count + 2 &&
            std::ssize(node.out().shape) == count + 2 && std::ssize(strides) == count &&
            std::ssize(dilations) == count && std::ssize(pads) == 2 * count);
    for (const Shape* list : {&kernel, &strides, &dilations})
      require(std::ranges::min(*list) > 0 && std::ranges::max(*list) <= INT16_MAX);
    require(std::ranges::min(pads) >= 0 && std::ranges::max(pads) <= INT32_MAX);
    before.assign(pads.begin(), pads.begin() + count);
    after.assign(pads.begin() + count, pads.end());
    if (auto_pad == "VALID") before = after = Shape(count);
  }

  int64_t reach(int64_t axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }
  bool pads_itself() const { return auto_pad.starts_with("SAME"); }
  std::string spelling(const char* name, const char* overload = "") const {
    return name + std::to_string(count) + "d" + overload;
  }

  // Pads so that a kernel which reads `larger` gives `smaller`.
  void fit(const Shape& larger, const Shape& smaller, const Shape& extra) {
    for (int64_t axis = 0; axis < count; ++axis) {
      const int64_t total =
          (smaller[axis + 2] - 1) * strides[axis] + reach(axis) + extra[axis] - larger[axis + 2];
      before[axis] = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
      after[axis] = total - before[axis];
    }
  }
  void fit_if_asked(const Shape& input, const Shape& output) {
    if (pads_itself()) fit(input, output, Shape(count));
    for (Shape* side : {&before, &after}) {
      for (int64_t& size : *side) size = std::max<int64_t>(size, 0);
    }
  }

  // As a step of its own, which leaves none to the kernel.
  Value padded(Node& node, const Value& input, double fill) {
    Shape pairs, shape = shape_of(input);
    for (int64_t axis = count; axis-- > 0;) {
      pairs.insert(pairs.end(), {before[axis], after[axis]});
      shape[axis + 2] += std::exchange(before[axis], 0) + std::exchange(after[axis], 0);
    }
    return node.call("pad", {{"self", input}, {"pad", pairs}, {"mode", "constant"}, {"value", fill}},
                     Geometry{dtype_of(input), shape});
  }

  const int64_t count;
  Shape kernel, strides, dilations, before, after;
  const std::string auto_pad;
};

Shape from_axis(const Value& value, int64_t axis) {
  return {shape_of(value).begin() + axis_in(rank_of(value), axis), shape_of(value).end()};
}

// ATen's norms take a gain and a bias of one shape alone.
bool is_absent_or_of(const Value& weight, const Shape& shape) {
  return !is_tensor(weight) || shape_of(weight) == shape;
}

}  // namespace

Value gemm(Node& node) {
  require(node.out().shape.size() == 2);
  const bool has_rows = node.flag("transB");
  const double alpha = node.real("alpha", 1), beta = node.real("beta", 1);
  const Value left = node.flag("transA") ? transpose(node.in(0), 0, 1) : node.in(0), right = node.in(1);
  const Value addend = node.optional(2), matrix = has_rows ? transpose(right, 0, 1) : right;
  if (has_rows && alpha == 1 && beta == 1 && is_absent_or_of(addend, {size_of(right, 0)}))
    return node.call("linear", {{"input", left}, {"weight", right}, {"bias", addend}});
  if (is_tensor(addend))
    return node.call("addmm",
                     {{"self", addend}, {"mat1", left}, {"mat2", matrix}, {"beta", beta}, {"alpha", alpha}});
  const Value product = node.call("mm", {{"self", left}, {"mat2", matrix}});
  return alpha == 1 ? product : node.binary("mul", product, {"", alpha});
}

Value einsum(Node& node) {
  std::vector<Value> tensors;
  tensors.reserve(node.input_count());
  for (size_t input = 0; input < node.input_count(); ++input) tensors.push_back(node.in(input));
  return node.call("einsum", {{"equation", node.text("equation", "")}, {"tensors", tensors}});
}

Value convolved(Node& node, Node& attributes, Value input, const Value& weight, const Value& bias,
                std::string_view spelling) {
  attributes.ignore({"kernel_shape"});
  Window window(attributes, input, from_axis(weight, 2));
  window.fit_if_asked(shape_of(input), attributes.out().shape);
  if (window.before != window.after) input = window.padded(node, input, 0);
  const int64_t groups = attributes.integer("group", 1);
  const Geometry like{dtype_of(input), attributes.out().shape};
  if (spelling.empty()) {
    return node.call(window.spelling("conv"),
                     {{"input", input},
                      {"weight", weight},
                      {"bias", bias},
                      {"stride", window.strides},
                      {"padding", window.before},
                      {"dilation", window.dilations},
                      {"groups", groups}},
                     like);
  }
  std::vector<Value> packed{weight, bias};
  for (const Given& it : Arguments{{"", window.strides},
                                   {"", window.before},
                                   {"", Shape(window.count)},
                                   {"", window.dilations},
                                   {"", groups},
                                   {"", false}})
    packed.push_back(it.value);
  return node.call(spelling, {{"qx", input}, {"packed_weight", packed}}, like);
}

Value convolution(Node& node) { return convolved(node, node, node.in(0), node.in(1), node.optional(2)); }

Value transposed_convolution(Node& node) {
  node.ignore({"kernel_shape"});
  const Value input = node.in(0), weight = node.in(1);
  Window window(node, input, from_axis(weight, 2));
  Shape extra = node.integers("output_padding", Shape(window.count)), shape = node.out().shape;
  require(std::ssize(extra) == window.count);
  if (window.pads_itself() || node.attribute("output_shape") != nullptr)
    window.fit(shape, shape_of(input), extra);
  node.ignore({"output_shape"});
  Shape padding(window.count);
  for (int64_t axis = 0; axis < window.count; ++axis) {
    // What is not cut off on both sides is cut off afterwards, or added at the end.
    int64_t &before = window.before[axis], &after = window.after[axis];
    for (int64_t* side : {&before, &after}) *side = std::max<int64_t>(*side, 0);
    padding[axis] = std::min(before, after);
    extra[axis] = shape[axis + 2] + before + after - (size_of(input, axis + 2) - 1) * window.strides[axis] -
                  window.reach(axis);
    require(extra[axis] >= 0 && extra[axis] < std::max(window.strides[axis], window.dilations[axis]));
    shape[axis + 2] += before + after - 2 * padding[axis];
  }
  Value result = node.call(window.spelling("conv_transpose", window.count == 1 ? "" : ".input"),
                           {{"input", input},
                            {"weight", weight},
                            {"bias", node.optional(2)},
                            {"stride", window.strides},
                            {"padding", padding},
                            {"output_padding", extra},
                            {"groups", node.integer("group", 1)},
                            {"dilation", window.dilations}},
                           shape);
  for (int64_t axis = 0; axis < window.count; ++axis)
    result = slice(result, axis + 2, window.before[axis] - padding[axis], node.out().shape[axis + 2]);
  return result;
}

Value pool(Node& node) {
  Value input = node.in(0);
  Window window(node, input, node.integers("kernel_shape", {}));
  const Shape shape = node.out().shape;
  window.fit_if_asked(shape_of(input), shape);
  const bool is_max = node.type() == "MaxPool", counts_padding = !is_max && node.flag("count_include_pad");
  const bool rounds_up = node.flag("ceil_mode") && window.auto_pad == "NOTSET";
  node.ignore({"storage_order"});
  bool is_native = window.before == window.after;
  for (int64_t axis = 0; axis < window.count; ++axis)
    is_native &= window.before[axis] <= window.kernel[axis] / 2;
  require(is_inexact(dtype_of(input)) &&
          (is_max || (std::ranges::max(window.dilations) == 1 && (is_native || counts_padding))));
  if (!is_native) input = window.padded(node, input, is_max ? -INFINITY : 0);
  for (int64_t axis = 0; axis < window.count; ++axis) {
    // PyTorch starts no window in the padding at the end.
    const int64_t stride = window.strides[axis], end = size_of(input, axis + 2) + window.before[axis];
    const int64_t steps =
        (end + window.after[axis] - window.reach(axis) + (rounds_up ? stride - 1 : 0)) / stride;
    require(shape[axis + 2] == steps + (rounds_up && steps * stride >= end ? 0 : 1));
    require(is_max || window.count < 3 || size_of(input, axis + 2) >= window.kernel[axis]);
  }
  Arguments arguments{{"self", input},
                      {"kernel_size", window.kernel},
                      {"stride", window.strides},
                      {"padding", window.before}};
  if (is_max) arguments.emplace_back("dilation", window.dilations);
  arguments.emplace_back("ceil_mode", rounds_up);
  if (!is_max)
    arguments.emplace_back("count_include_pad", counts_padding || std::ranges::max(window.before) == 0);
  return node.call(window.spelling(is_max ? "max_pool" : "avg_pool"), std::move(arguments));
}

Value global_pool(Node& node) {
  const Value input = node.in(0);
  const int64_t count = rank_of(input) - 2;
  require(count >= 1 && count <= 3);
  const std::string name = node.type() == "GlobalMaxPool" ? "adaptive_max_pool" : "adaptive_avg_pool";
  return node.call(name + std::to_string(count) + "d", {{"self", input}, {"output_size", Shape(count, 1)}});
}

// Before opset 14, a node that gives statistics too was training.
Value batch_norm(Node& node) {
  require(node.flag("spatial", true));
  return node.call("batch_norm", {{"input", node.in(0)},
                                  {"weight", node.in(1)},
                                  {"bias", node.in(2)},
                                  {"running_mean", node.in(3)},
                                  {"running_var", node.in(4)},
                                  {"training", node.flag("training_mode", node.wants(1))},
                                  {"momentum", 1 - node.real("momentum", 0.9)},
                                  {"eps", node.real("epsilon", 1e-5)},
                                  {"cudnn_enabled", false}});
}

Value instance_norm(Node& node) {
  return node.call("instance_norm", {{"input", node.in(0)},
                                     {"weight", node.in(1)},
                                     {"bias", node.in(2)},
                                     {"running_mean"},
                                     {"running_var"},
                                     {"use_input_stats", true},
                                     {"momentum", 0.1},
                                     {"eps", node.real("epsilon", 1e-5)},
                                     {"cudnn_enabled", false}});
}

Value group_norm(Node& node) {
  node.ignore({"stash_type"});
  return node.call("group_norm", {{"input", node.in(0)},
                                  {"num_groups", node.integer("num_groups")},
                                  {"weight", node.in(1)},
                                  {"bias", node.in(2)},
                                  {"eps", node.real("epsilon", 1e-5)}});
}

Value layer_normalized(Node& node, const Value& input, int64_t axis, const Value& weight, const Value& bias,
                       double eps) {
  const Shape shape = from_axis(input, axis);
  const bool fits = is_absent_or_of(weight, shape) && is_absent_or_of(bias, shape);
  Value result = node.alike("layer_norm", {{"input", input},
                                           {"normalized_shape", shape},
                                           {"weight", fits ? weight : Value()},
                                           {"bias", fits ? bias : Value()},
                                           {"eps", eps}});
  if (!fits && is_tensor(weight)) result = node.binary("mul", result, {"", weight});
  return !fits && is_tensor(bias) ? node.binary("add", result, {"", bias}) : result;
}

Value layer_norm(Node& node) {
  node.ignore({"stash_type"});
  return layer_normalized(node, node.in(0), node.integer("axis", -1), node.in(1), node.optional(2),
                          node.real("epsilon", 1e-5));
}

Value rms_normalized(Node& node, const Value& input, int64_t axis, const Value& weight, double eps) {
  const Shape shape = from_axis(input, axis);
  const bool fits = is_absent_or_of(weight, shape);
  const Value result = node.alike(
      "rms_norm",
      {{"input", input}, {"normalized_shape", shape}, {"weight", fits ? weight : Value()}, {"eps", eps}});
  return fits ? result : node.binary("mul", result, {"", weight});
}

Value rms_norm(Node& node) {
  node.ignore({"stash_type"});
  return rms_normalized(node, node.in(0), node.integer("axis", -1), node.in(1), node.real("epsilon", 1e-5));
}

Value dropout(Node& node) {
  node.ignore({"seed"});
  const double rate = node.has(1) ? node.number(1).real : node.real("ratio", 0.5);
  const bool trains = node.has(2) && node.number(2).integer != 0;
  return trains && rate > 0 ? node.call("dropout", {{"input", node.in(0)}, {"p", rate}, {"train", true}})
                            : node.in(0);
}

Value grid_sample(Node& node) {
  const std::string mode = node.text("mode", "linear"), padding = node.text("padding_mode", "zeros");
  return node.call("grid_sampler", {{"input", node.in(0)},
                                    {"grid", node.in(1)},
                                    {"interpolation_mode", mode == "nearest"         ? 1
                                                           : mode.ends_with("cubic") ? 2
                                                                                     : 0},
                                    {"padding_mode", padding == "border"       ? 1
                                                     : padding == "reflection" ? 2
                                                                               : 0},
                                    {"align_corners", node.flag("align_corners")}});
}

}  // namespace layerdiff::onnx
