// Operators that move, pick or make elements. Where PyTorch has a view, so do these.
#include <numeric>

#include "analyzer/graph/onnx/meanings.h"

namespace layerdiff::onnx {
namespace {

Shape first_axes(int64_t count) {
  Shape axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

bool has_negative(Node& node, size_t input) {
  const auto values = node.rewriting.values(node.recorded(input));
  const Array numbers = values ? to_doubles(*values) : make_zeros(DType::kFloat64, {0});
  return std::ranges::any_of(doubles(numbers), [](double index) { return index < 0; });
}

// As int64, and counted from the start.
Value indices_of(Node& node, size_t input, int64_t size) {
  const Value indices = node.cast(node.in(input), DType::kInt64);
  return has_negative(node, input) ? node.binary("remainder", indices, {"", size}) : indices;
}

// One tensor for each axis that the last dimension of `indices` names.
std::vector<Value> coordinates_in(const Value& indices) {
  std::vector<Value> coordinates;
  coordinates.reserve(size_of(indices, -1));
  for (int64_t axis = 0; axis < size_of(indices, -1); ++axis)
    coordinates.push_back(select(indices, -1, axis));
  return coordinates;
}

}  // namespace

// The recording has the shape that came of its arguments.
Value reshaped(Node& node) {
  node.ignore({"allowzero", "axes", "axis"});
  if (node.input_count() > 1 && is_tensor(node.op.arguments[1])) node.recorded(1);
  return node.reshape(node.in(0), node.out().shape);
}

Value expanded(Node& node) {
  node.recorded(1);
  return expand(node.in(0), node.out().shape);
}

Value transposed(Node& node) {
  Shape reversed = first_axes(rank_of(node.in(0)));
  std::ranges::reverse(reversed);
  return permute(node.in(0), node.integers("perm", reversed));
}

Value sliced(Node& node) {
  const Shape starts = node.listed("starts", 1), ends = node.listed("ends", 2),
              axes = node.listed("axes", 3, first_axes(std::ssize(starts))),
              steps = node.listed("steps", 4, Shape(starts.size(), 1));
  require(axes.size() == starts.size() && steps.size() == starts.size() && ends.size() == starts.size());
  Value result = node.in(0);
  for (size_t index = 0; index < starts.size(); ++index) {
    const int64_t axis = axes[index], size = size_of(result, axis),
                  count = size_of(tensor_value({0, node.out()}), axis);
    int64_t start = std::clamp<int64_t>(starts[index] < 0 ? starts[index] + size : starts[index], 0,
                                        std::max<int64_t>(size - 1, 0));
    if (steps[index] < 0) {
      result = node.alike("flip", {{"self", result}, {"dims", Shape{axis}}});
      start = size - 1 - start;
    }
    result = slice(result, axis, start, count, std::abs(steps[index]));
  }
  return result;
}

Value split_up(Node& node) {
  const int64_t axis = axis_in(rank_of(node.in(0)), node.integer("axis", 0));
  node.listed("split", 1);
  node.ignore({"num_outputs"});
  for (int64_t output = 0, start = 0; output < std::ssize(node.op.results); ++output) {
    const int64_t count = size_of(tensor_value({0, node.out(output)}), axis);
    node.returns(output, slice(node.in(0), axis, start, count));
    start += count;
  }
  return node.results[0];
}

Value concatenated(Node& node) {
  std::vector<Value> parts;
  for (size_t input = 0; node.has(input); ++input) parts.push_back(node.in(input));
  return node.join(parts, node.integer("axis"));
}

// Casts to float8 saturate, which ATen's do not.
Value converted(Node& node) {
  node.ignore({"to", "saturate", "round_mode"});
  if (node.has(1)) node.recorded(1);
  const DType dtype = node.out().dtype;
  require(!is_inexact(dtype) || info(dtype).size > 1);
  return node.cast(node.in(0), dtype);
}

Value looked_up(Node& node, const Value& table, const Value& indices) {
  Shape shape = shape_of(indices);
  shape.push_back(size_of(table, 1));
  return node.call("embedding", {{"weight", table}, {"indices", indices}}, shape);
}

Value gather(Node& node) {
  const Value input = node.in(0);
  const int64_t axis = axis_in(rank_of(input), node.integer("axis", 0));
  const Geometry& layout = node.recorded(1).geometry;
  if (layout.shape.empty() && node.is_known(1)) return select(input, axis, node.number(1).integer);
  const Value indices = tensor_value(open_as_recorded(node.rewriting, node.recorded(1), node.op.scope));
  if (axis == 0 && rank_of(input) == 2 && node.is_known(0) && is_inexact(dtype_of(input)) &&
      !has_negative(node, 1))
    return looked_up(node, input, indices);
  std::vector<Value> along(axis);
  along.push_back(indices);
  return node.call("index.Tensor", {{"self", input}, {"indices", along}});
}

Value gather_elements(Node& node) {
  const int64_t axis = node.integer("axis", 0);
  return node.call(
      "gather",
      {{"self", node.in(0)}, {"dim", axis}, {"index", indices_of(node, 1, size_of(node.in(0), axis))}});
}

Value gather_nd(Node& node) {
  const Value indices = node.in(1);
  std::vector<Value> coordinates = coordinates_in(indices);
  for (int64_t axis = axis_in(rank_of(indices), node.integer("batch_dims", 0)); axis-- > 0;) {
    const int64_t size = size_of(indices, axis);
    const Shape places = first_axes(size);
    coordinates.insert(coordinates.begin(),
                       node.constant({places.begin(), places.end()},
                                     with_size(Shape(rank_of(indices) - 1, 1), axis, size), DType::kInt64));
  }
  return node.call("index.Tensor", {{"self", node.in(0)}, {"indices", coordinates}});
}

Value scatter_nd(Node& node) {
  const std::string how = node.text("reduction", "none");
  require(how == "none" || how == "add");
  return node.call("index_put", {{"self", node.in(0)},
                                 {"indices", coordinates_in(node.in(1))},
                                 {"values", node.in(2)},
                                 {"accumulate", how == "add"}});
}

Value scatter_elements(Node& node) {
  const int64_t axis = node.integer("axis", 0);
  const std::string how = node.text("reduction", "none");
  Arguments arguments{{"self", node.in(0)},
                      {"dim", axis},
                      {"index", indices_of(node, 1, size_of(node.in(0), axis))},
                      {"src", node.in(2)}};
  if (how == "none" || how == "add")
    return node.call(how == "add" ? "scatter_add" : "scatter.src", std::move(arguments));
  require(how == "mul" || how == "max" || how == "min");
  arguments.emplace_back("reduce", how == "mul" ? "prod" : "a" + how);
  return node.call("scatter_reduce.two", std::move(arguments));
}

Value tile(Node& node) { return node.call("repeat", {{"self", node.in(0)}, {"repeats", node.integers(1)}}); }

// ONNX lists all the starts and then all the ends. PyTorch lists pairs, from the last axis back.
Value pad(Node& node) {
  Value input = node.in(0);
  const int64_t rank = rank_of(input);
  const Shape pads = node.listed("pads", 1), axes = node.listed("axes", 3, first_axes(rank));
  require(pads.size() == 2 * axes.size());
  Shape pairs(2 * rank);
  for (size_t index = 0; index < axes.size(); ++index) {
    const int64_t place = 2 * (rank - 1 - axis_in(rank, axes[index]));
    std::tie(pairs[place], pairs[place + 1]) = std::pair(pads[index], pads[index + axes.size()]);
    require(size_of(input, axes[index]) + std::min<int64_t>(pairs[place], 0) +
                std::min<int64_t>(pairs[place + 1], 0) >=
            0);
  }
  while (!pairs.empty() && pairs.back() == 0 && pairs.end()[-2] == 0) pairs.resize(pairs.size() - 2);
  const std::string mode = node.text("mode", "constant");
  const Value fill = node.has(2) ? node.number(2) : Given("", node.real("value", 0)).value;
  if (mode == "constant") {
    return node.call(
        "pad", {{"self", input},
                {"pad", pairs},
                {"mode", mode},
                {"value", fill.kind == ValueKind::kFloat ? fill.real : static_cast<double>(fill.integer)}});
  }
  // The other modes take one to three axes, after one or two that they leave alone.
  const int64_t padded = std::max<int64_t>({std::ssize(pairs) / 2, rank - 2, 1});
  require(padded <= 3 && padded <= rank && (mode == "reflect" || mode == "edge" || mode == "wrap"));
  pairs.resize(2 * padded);
  for (int64_t index = 0; index < 2 * padded; ++index)
    require(mode == "edge" || pairs[index] + int{mode == "reflect"} <= size_of(input, -1 - index / 2));
  Shape shape = node.out().shape, lifted = shape_of(input);
  for (Shape* it : {&shape, &lifted}) it->insert(it->begin(), padded == rank ? 1 : 0, 1);
  const Value result = node.call("pad",
                                 {{"self", node.reshape(input, lifted)},
                                  {"pad", pairs},
                                  {"mode", mode == "edge"   ? "replicate"
                                           : mode == "wrap" ? "circular"
                                                            : mode}},
                                 shape);
  return node.reshape(result, node.out().shape);
}

Value triangle(Node& node) {
  return node.call(node.flag("upper", true) ? "triu" : "tril",
                   {{"self", node.in(0)}, {"diagonal", node.has(1) ? node.number(1).integer : 0}});
}

Value depth_to_space(Node& node) {
  const int64_t block = node.integer("blocksize");
  const Value input = node.in(0);
  if (node.text("mode", "DCR") == "CRD")
    return node.call("pixel_shuffle", {{"self", input}, {"upscale_factor", block}});
  require(rank_of(input) == 4 && block > 0);
  const Shape& shape = shape_of(input);
  const Value parts =
      node.reshape(input, {shape[0], block, block, shape[1] / block / block, shape[2], shape[3]});
  return node.reshape(permute(parts, {0, 3, 4, 1, 5, 2}), node.out().shape);
}

Value space_to_depth(Node& node) {
  const int64_t block = node.integer("blocksize");
  const Value input = node.in(0);
  if (node.text("mode", "DCR") == "CRD")
    return node.call("pixel_unshuffle", {{"self", input}, {"downscale_factor", block}});
  require(rank_of(input) == 4 && block > 0);
  const Shape& shape = shape_of(input);
  const Value parts =
      node.reshape(input, {shape[0], shape[1], shape[2] / block, block, shape[3] / block, block});
  return node.reshape(permute(parts, {0, 3, 5, 1, 2, 4}), node.out().shape);
}

Value filled(Node& node) {
  node.recorded(0);
  const Value* given = node.attribute("value");
  const auto values =
      given != nullptr ? node.rewriting.values(given->tensor) : make_zeros(DType::kFloat32, {1});
  if (!values || real_count(*values) != 1) throw Unsupported();
  return node.call("full", {{"size", node.out().shape},
                            {"fill_value", doubles(to_doubles(*values))[0]},
                            {"dtype", node.out().dtype}});
}

Value range(Node& node) {
  node.ignore({"stash_type"});
  return node.call("arange.start_step", {{"start", node.number(0)},
                                         {"end", node.number(1)},
                                         {"step", node.number(2)},
                                         {"dtype", node.out().dtype}});
}

Value non_zero(Node& node) {
  const Value result = tensor_value({0, node.out()});
  return transpose(
      node.call("nonzero", {{"self", node.in(0)}}, Shape{size_of(result, 1), size_of(result, 0)}), 0, 1);
}

// Draws are never replayed, so only their kind matters.
Value drawn(Node& node) {
  node.ignore({"dtype", "high", "low", "mean", "scale", "seed", "shape"});
  if (node.has(0)) node.recorded(0);
  return node.call(node.type().starts_with("RandomNormal") ? "randn" : "rand", {{"size", node.out().shape}});
}

}  // namespace layerdiff::onnx
