// Levels are opened as the numbers that they stand for, with their grid beside them, as a trace holds
// PyTorch's quantised tensors. So both are judged in one way.
#include "analyzer/graph/onnx/meanings.h"

namespace layerdiff::onnx {
namespace {

constexpr size_t kAbsent = SIZE_MAX;

Scaling scaling_of(Node& node, size_t scale, size_t zero_point, int64_t axis, int64_t block = 0) {
  Scaling it{node.numbers(scale), {}, axis, block};
  it.zero_points = node.has(zero_point) ? node.numbers(zero_point) : std::vector<double>{0};
  if (it.scales.size() == 1 && it.zero_points.size() == 1) return {it.scales, it.zero_points};
  const size_t count = std::max(it.scales.size(), it.zero_points.size());
  for (auto* list : {&it.scales, &it.zero_points}) {
    if (list->size() == 1) list->resize(count, list->front());
    require(list->size() == count && count > 0);
  }
  return it;
}

Array numbers_for(const Array& levels, const Scaling& scaling) {
  const Shape& shape = levels.shape;
  const bool is_one = scaling.axis < 0;
  require(is_one || scaling.axis < std::ssize(shape));
  const int64_t length = is_one ? 1 : shape[scaling.axis],
                inner = is_one ? numel(shape) : numel(Shape(shape.begin() + scaling.axis + 1, shape.end()));
  const int64_t blocks = scaling.block > 0 ? (length - 1) / scaling.block + 1 : length;
  require(numel(shape) > 0 &&
          std::ssize(scaling.scales) == (scaling.block > 0 ? numel(shape) / length * blocks : length));
  const Array result = make_array(DType::kFloat32, shape);
  auto* number = reinterpret_cast<float*>(result.data.get());
  std::vector<double> row(std::min<int64_t>(inner, kSliceElements));
  for (int64_t at = 0; at < numel(shape);) {
    const int64_t count = std::min(std::ssize(row), inner - at % inner), line = at / inner;
    read_doubles(levels.dtype, levels.data.get() + at * info(levels.dtype).size, count, row.data());
    const int64_t first = scaling.block > 0
                              ? (line / length * blocks + line % length / scaling.block) * inner + at % inner
                              : line % length;
    for (int64_t index = 0; index < count; ++index) {
      const int64_t own = scaling.block > 0 ? first + index : first;
      number[at++] = static_cast<float>((row[index] - scaling.zero_points[own]) * scaling.scales[own]);
    }
  }
  return result;
}

// Nothing is noted for blocks or small floats, whose grid is found from the values.
void note_grid(Rewriting& rewriting, const Tensor& tensor, DType levels, const Scaling& scaling) {
  if (scaling.block > 0 || is_inexact(levels) || info(levels).size > 4) return;
  const int64_t count = int64_t{1} << (8 * info(levels).size),
                lowest = info(levels).name.starts_with('u') ? 0 : -count / 2;
  rewriting.made.quantized[tensor.snapshot] = {tensor,       lowest,         lowest + count - 1,
                                               scaling.axis, scaling.scales, scaling.zero_points};
}

// Made once. `make` gives the values, and may change the scaling to suit them.
Value stored_weight(Node& node, size_t input, Scaling scaling, const char* purpose,
                    const std::function<Array(Scaling&)>& make) {
  Rewriting& rewriting = node.rewriting;
  const Tensor& levels = node.recorded(input);
  const auto key = std::tuple(levels, scaling, std::string(purpose));
  if (const auto known = rewriting.derived.find(key); known != rewriting.derived.end())
    return tensor_value(known->second);
  const Tensor tensor = rewriting.derived[key] = rewriting.add_constant(make(scaling));
  note_grid(rewriting, tensor, levels.geometry.dtype, scaling);
  rewriting.declare_weight(tensor, rewriting.names[levels.snapshot], node.op.scope.module);
  return tensor_value(tensor);
}

// With a row for each output feature, of one that has a column for each.
Value stored_rows(Node& node, size_t input, const Scaling& scaling) {
  require(node.recorded(input).geometry.shape.size() == 2);
  return stored_weight(node, input, scaling, "rows", [&](Scaling& it) {
    if (it.axis >= 0) it.axis = 1 - it.axis;
    return numbers_for(permuted(node.values(input), std::array<size_t, 2>{1, 0}), it);
  });
}

// A scale or a zero point, which may run along an axis of `like`.
Value beside(Node& node, size_t input, const Value& like, int64_t axis) {
  Value value = node.cast(node.in(input), DType::kFloat32);
  if (rank_of(value) > 1 || numel(shape_of(value)) == 1) return value;
  return node.reshape(value, with_size(Shape(rank_of(like), 1), axis, size_of(value, 0)));
}

Value centred(Node& node, size_t levels, size_t zero_point, int64_t axis) {
  const Value numbers = node.cast(node.in(levels), DType::kFloat32);
  return node.has(zero_point) ? node.binary("sub", numbers, {"", beside(node, zero_point, numbers, axis)})
                              : numbers;
}

// What an input stands for, with the scale and zero point that this node gives it.
Value real_input(Node& node, size_t levels, size_t scale, size_t zero_point, int64_t axis = 1,
                 int64_t block = 0) {
  const Tensor& recorded = node.recorded(levels);
  const auto rank = std::ssize(recorded.geometry.shape);
  const Scaling scaling =
      scaling_of(node, scale, zero_point, axis >= -rank && axis < rank ? axis_in(rank, axis) : rank, block);
  const auto held = node.rewriting.scalings.find(recorded);
  if (held != node.rewriting.scalings.end() && held->second == scaling)
    return tensor_value(node.rewriting.open(recorded));
  if (node.is_known(levels) && node.is_known(scale))
    return stored_weight(node, levels, scaling, "",
                         [&](Scaling& it) { return numbers_for(node.values(levels), it); });
  require(block == 0);
  const Value numbers = centred(node, levels, zero_point, axis);
  return node.binary("mul", numbers, {"", beside(node, scale, numbers, axis)});
}

// The quantiser removes a ReLU or a ReLU6 after a layer, since levels that start at zero cut off the same.
Value rectified(Node& node, const Value& value, std::string_view layer) {
  const Scaling scaling = node.result_scaling.value_or(Scaling());
  const DType levels = node.op.results[0].tensor.geometry.dtype;
  const bool follows_layer =
      std::ranges::any_of(split("Add BatchNormalization Conv Gemm MatMul", ' '),
                          [&](std::string_view name) { return layer.find(name) != std::string_view::npos; });
  if (!follows_layer || scaling.axis >= 0 || info(levels).size != 1 ||
      scaling.zero_points[0] != (levels == DType::kInt8 ? INT8_MIN : 0))
    return value;
  if (std::abs(scaling.scales[0] * UINT8_MAX - 6) > 6 * kSameScale)
    return node.alike("relu", {{"self", value}});
  return node.alike("clamp", {{"self", value}, {"min", 0.0}, {"max", 6.0}});
}

Value giving_levels(Node& node, size_t scale, Meaning* meaning, std::vector<Value> inputs) {
  node.result_scaling = scaling_of(node, scale, scale + 1, 0);
  require(node.result_scaling->axis < 0 && !is_inexact(node.out().dtype));
  node.replace_inputs(std::move(inputs));
  return rectified(node, meaning(node), node.type());
}

// A bias of integers has the scale of the products that it is added to.
Value real_bias(Node& node, size_t bias, size_t input_scale, size_t weight_scale) {
  if (!node.has(bias)) return {};
  Scaling scaling =
      scaling_of(node, weight_scale, kAbsent, std::ssize(node.recorded(bias).geometry.shape) - 1);
  const std::vector<double> factor = node.numbers(input_scale);
  require(factor.size() == 1);
  for (double& scale : scaling.scales) scale *= factor[0];
  return stored_weight(node, bias, scaling, "",
                       [&](Scaling& it) { return numbers_for(node.values(bias), it); });
}

Value product(Node& node) { return node.call("matmul", {{"self", node.in(0)}, {"other", node.in(1)}}); }

Value dynamic_linear(Node& node, const Value& input, const Value& rows, const Value& bias) {
  return node.call("quantized::linear_dynamic", {{"X", input}, {"W_prepack", std::vector{rows, bias}}});
}

// The node that rounded these levels as the model ran, if the zero point is its own too.
std::optional<Node> rounder_of(Node& node, size_t levels, size_t zero_point) {
  auto rounder = node.producer(levels, "DynamicQuantizeLinear");
  const bool is_its = rounder && rounder->wants(2) && node.has(zero_point) &&
                      rounder->op.results[0] == node.op.arguments[levels] &&
                      rounder->op.results[2].tensor == node.recorded(zero_point);
  return is_its ? rounder : std::nullopt;
}

bool is_matrix(Node& node, size_t input) {
  return node.is_known(input) && node.recorded(input).geometry.shape.size() == 2;
}

}  // namespace

void hold_as_numbers(Rewriting& rewriting, const Tensor& levels, const Scaling& scaling,
                     const Tensor& opened) {
  if (const auto values = rewriting.values(levels); values && numel(*values) > 0)
    rewriting.put_values(opened.snapshot, numbers_for(*values, scaling));
  note_grid(rewriting, {opened.snapshot, Geometry::contiguous(DType::kFloat32, levels.geometry.shape)},
            levels.geometry.dtype, scaling);
}

Value quantize(Node& node) {
  node.ignore({"output_dtype", "precision", "saturate"});
  const Value input = node.in(0);
  const int64_t axis = node.integer("axis", 1);
  const Scaling scaling =
      scaling_of(node, 1, 2, numel(node.recorded(1).geometry.shape) > 1 ? axis_in(rank_of(input), axis) : 0);
  require(node.integer("block_size", 0) == 0 && !is_inexact(node.out().dtype));
  node.result_scaling = scaling;
  const auto layer = node.producer(0);
  return node.call(scaling.axis < 0 ? "quantize_per_tensor" : "quantize_per_channel",
                   {{"self", rectified(node, input, layer ? layer->type() : "")},
                    {"scales", scaling.scales},
                    {"zero_points", scaling.zero_points}},
                   Geometry{DType::kFloat32, shape_of(input)});
}

Value dequantize(Node& node) {
  node.ignore({"output_dtype"});
  const int64_t axis = node.integer("axis", 1), block = node.integer("block_size", 0);
  // An embedding looks its levels up first.
  if (auto lookup = node.producer(0, "Gather");
      lookup && is_matrix(*lookup, 0) && lookup->integer("axis", 0) == 0 && node.is_known(1)) {
    const Scaling scaling = scaling_of(node, 1, 2, 0);
    if (scaling.axis < 0) {
      node.recorded(0);
      const Value table = stored_weight(*lookup, 0, scaling, "",
                                        [&](Scaling& it) { return numbers_for(lookup->values(0), it); });
      return node.cast(looked_up(node, table, lookup->in(1)), node.out().dtype);
    }
  }
  const Value numbers = real_input(node, 0, 1, 2, axis, block);
  const bool is_activation = node.rewriting.scalings.contains(node.recorded(0)) &&
                             node.rewriting.made.quantized.contains(numbers.tensor.snapshot);
  return node.cast(is_activation ? node.alike("dequantize.self", {{"self", numbers}}) : numbers,
                   node.out().dtype);
}

Value dynamic_quantize(Node& node) {
  const Value input = node.in(0);
  const Geometry number{DType::kFloat32, {}};
  const Value low = node.call("clamp",
                              {{"self", node.call("min", {{"self", input}}, number)}, {"min"}, {"max", 0}},
                              number),
              high = node.call("clamp", {{"self", node.call("max", {{"self", input}}, number)}, {"min", 0}},
                               number);
  const Value step = node.binary("div", node.binary("sub", high, {"", low}), {"", UINT8_MAX});
  const Value is_flat = node.call("eq.Scalar", {{"self", step}, {"other", 0}}, Geometry{DType::kBool, {}});
  const Value scale = node.alike("masked_fill.Scalar", {{"self", step}, {"mask", is_flat}, {"value", 1}});
  const auto in_steps = [&](const Value& it) {
    return node.alike("round", {{"self", node.binary("div", it, {"", scale})}});
  };
  const Value zero_point = node.alike("neg", {{"self", in_steps(low)}});
  node.returns(1, scale);
  node.returns(2, node.cast(zero_point, DType::kUInt8));
  const Value levels = node.binary("add", in_steps(input), {"", zero_point});
  return node.cast(node.alike("clamp", {{"self", levels}, {"min", 0}, {"max", UINT8_MAX}}), DType::kUInt8);
}

Value integer_layer(Node& node) {
  const bool is_product = node.type() == "MatMulInteger";
  node.replace_inputs({centred(node, 0, 2, -2), centred(node, 1, 3, is_product ? -1 : 0)});
  return node.cast(is_product ? product(node) : convolution(node), DType::kInt32);
}

std::optional<Value> scaled_integer_layer(Node& node) {
  for (const size_t side : {0, 1}) {
    const auto cast = node.producer(side, "Cast");
    auto layer = cast ? cast->producer(0) : std::nullopt;
    auto scales = node.producer(1 - side, "Mul");
    if (!layer || !scales || !layer->type().ends_with("Integer") || !layer->is_known(1) ||
        layer->out().shape != node.out().shape)
      continue;
    auto rounder = rounder_of(*layer, 0, 2);
    const size_t stored = scales->is_known(0) ? 0 : 1;
    if (!rounder || !scales->is_known(stored) ||
        rounder->op.results[1].tensor != scales->recorded(1 - stored))
      continue;
    const bool is_product = layer->type() == "MatMulInteger";
    Scaling scaling{scales->numbers(stored), layer->has(3) ? layer->numbers(3) : std::vector<double>{0}};
    if (scaling.scales.size() > 1 && is_product && scaling.zero_points.size() == scaling.scales.size())
      scaling.axis = 1;
    if ((scaling.axis < 0 && scaling.scales.size() * scaling.zero_points.size() != 1) ||
        (is_product && !is_matrix(*layer, 1)))
      continue;
    node.recorded(0), node.recorded(1);
    if (is_product) return dynamic_linear(node, rounder->in(0), stored_rows(*layer, 1, scaling), {});
    const Value weight =
        stored_weight(*layer, 1, scaling, "", [&](Scaling& it) { return numbers_for(layer->values(1), it); });
    return convolved(node, *layer, rounder->in(0), weight, {}, "quantized::conv_dynamic");
  }
  return std::nullopt;
}

Value integer_product_to_float(Node& node) {
  auto rounder = rounder_of(node, 0, 4);
  if (rounder && is_matrix(node, 1) && node.is_known(3) &&
      rounder->op.results[1].tensor == node.recorded(2)) {
    node.recorded(0);
    return dynamic_linear(node, rounder->in(0), stored_rows(node, 1, scaling_of(node, 3, 5, 1)),
                          node.optional(6));
  }
  const Value bias = node.optional(6);
  node.replace_inputs({real_input(node, 0, 2, 4, -2), real_input(node, 1, 3, 5, -1)});
  return is_tensor(bias) ? node.binary("add", product(node), {"", bias}) : product(node);
}

Value dynamic_product(Node& node) {
  require(is_matrix(node, 1));
  return dynamic_linear(node, node.in(0), stored_rows(node, 1, scaling_of(node, 2, 3, 1)), node.optional(4));
}

// Each row is packed in blocks, with the low bits of a byte first.
Value narrow_product(Node& node) {
  const int64_t rows = node.integer("N"), inputs = node.integer("K"), bits = node.integer("bits", 4),
                block = node.integer("block_size");
  require(node.is_known(1) && !node.flag("weight_prepacked") && (bits == 2 || bits == 4 || bits == 8) &&
          rows > 0 && inputs > 0 && block > 0);
  const auto unpacked = [&](size_t input, int64_t columns) {
    const Array packed = node.values(input);
    const int64_t row_bytes = numel(packed) / rows;
    require(packed.dtype == DType::kUInt8 && columns <= row_bytes * 8 / bits);
    const Array levels = make_array(DType::kUInt8, {rows, columns});
    for (int64_t at = 0; at < rows * columns; ++at) {
      const int64_t bit = at % columns * bits;
      levels.data.get()[at] = packed.data.get()[at / columns * row_bytes + bit / 8] >> (bit % 8) &
                              static_cast<std::byte>((1 << bits) - 1);
    }
    return levels;
  };
  node.recorded(2);
  const bool has_zero_points = node.has(3);
  const bool are_packed = has_zero_points && node.recorded(3).geometry.dtype == DType::kUInt8;
  const Value weight = stored_weight(node, 1, {.axis = 1, .block = block}, "blocks", [&](Scaling& it) {
    it.scales = node.numbers(2);
    it.zero_points.assign(it.scales.size(), 1 << (bits - 1));
    if (has_zero_points) {
      const Array given = to_doubles(are_packed ? unpacked(3, (inputs - 1) / block + 1) : node.values(3));
      require(doubles(given).size() == it.scales.size());
      std::ranges::copy(doubles(given), it.zero_points.begin());
    }
    return numbers_for(unpacked(1, inputs), it);
  });
  // At its lowest accuracy it rounds its input to int8.
  if (node.integer("accuracy_level", 0) == 4)
    return dynamic_linear(node, node.in(0), weight, node.optional(5));
  return node.call("linear", {{"input", node.in(0)}, {"weight", weight}, {"bias", node.optional(5)}});
}

Value linear_layer_on_levels(Node& node) {
  require(!node.flag("channels_last"));
  if (node.type() == "QLinearConv")
    return giving_levels(node, 6, convolution,
                         {real_input(node, 0, 1, 2), real_input(node, 3, 4, 5, 0), real_bias(node, 8, 1, 4)});
  const Value right = is_matrix(node, 3) ? transpose(stored_rows(node, 3, scaling_of(node, 4, 5, 1)), 0, 1)
                                         : real_input(node, 3, 4, 5, -1);
  return giving_levels(node, 6, product, {real_input(node, 0, 1, 2, -2), right});
}

Value gemm_on_levels(Node& node) {
  require(node.real("alpha", 1) == 1);
  std::vector inputs{real_input(node, 0, 1, 2), real_input(node, 3, 4, 5, node.flag("transB") ? 0 : 1),
                     real_bias(node, 6, 1, 4)};
  if (node.has(7)) return giving_levels(node, 7, gemm, std::move(inputs));
  node.replace_inputs(std::move(inputs));
  return gemm(node);
}

Value function_on_levels(Node& node) {
  require(!node.flag("channels_last"));
  const std::string_view name = node.type().substr(sizeof "QLinear" - 1);
  const Value input = real_input(node, 0, 1, 2);
  if (name == "Add" || name == "Mul") {
    const auto both = [](Node& it) {
      return it.binary(it.type() == "QLinearAdd" ? "add" : "mul", it.in(0), {"", it.in(1)});
    };
    return giving_levels(node, 6, both, {input, real_input(node, 3, 4, 5)});
  }
  const auto sigmoid = [](Node& it) { return it.call("sigmoid", {{"self", it.in(0)}}); };
  const auto leaky = [](Node& it) {
    return it.call("leaky_relu", {{"self", it.in(0)}, {"negative_slope", it.real("alpha", 0.01)}});
  };
  return giving_levels(node, 3,
                       name == "Sigmoid"       ? +sigmoid
                       : name == "LeakyRelu"   ? +leaky
                       : name == "Softmax"     ? softmax
                       : name == "AveragePool" ? pool
                                               : global_pool,
                       {input});
}

Value concatenated_levels(Node& node) {
  std::vector<Value> parts;
  for (size_t input = 2; input < node.input_count(); input += 3)
    parts.push_back(real_input(node, input, input + 1, input + 2));
  return giving_levels(node, 0, concatenated, std::move(parts));
}

}  // namespace layerdiff::onnx
