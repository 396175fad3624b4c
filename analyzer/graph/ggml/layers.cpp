// The nodes that have weights. Each takes in the nodes that PyTorch counts as part of it, such as its bias.
#include "analyzer/graph/ggml/table.h"

namespace layerdiff::ggml {
namespace {

// The weight that the next node applies to each of `count` features, each of which has `places` elements.
Value next_weight(Node& node, std::string_view type, int64_t count, int64_t places = 1) {
  auto next = node.next(type);
  if (!next || next->input_count() != 2 || !is_tensor(next->op.arguments[1]) || !next->is_weight(1))
    return {};
  const Shape &shape = next->recorded(1).geometry.shape, &result = next->recorded(0).geometry.shape;
  int64_t dim = kRank - 1, inner = 1;
  for (; dim > 0 && shape[dim] == 1; --dim) inner *= result[dim];
  if (numel(shape) != count || shape[dim] != count || result[dim] != count || inner != places) return {};
  const auto weight = view_as(next->whole(1), {count});
  if (weight) node.absorb(*next);
  return weight.value_or(Value());
}

}  // namespace

Value with_heads_repeated(Node& node, Value value, const Shape& like) {
  for (int64_t dim = 0; dim < 2; ++dim) {
    const int64_t own = size_of(value, dim);
    require(like[dim] % own == 0);
    if (own == 1 || own == like[dim]) continue;
    value =
        node.call("repeat_interleave.self_int", {{"self", value}, {"repeats", like[dim] / own}, {"dim", dim}},
                  {dtype_of(value), with_size(shape_of(value), dim, like[dim])});
  }
  return value;
}

Value product(Node& node) {
  if (auto attended = attention_from(node)) return *attended;
  const Format companion = node.format(0).companion();
  const Value matrix = node.whole(0), rows = node.whole(1);
  if (const Value weight = trimmed_to(matrix, 2); rank_of(weight) == 2 && node.is_weight(0)) {
    const Value input = trimmed_to(rows, 3);
    const Geometry like = node.out();
    node.rounds(input, companion);
    return node.call(
        "linear",
        {{"input", input}, {"weight", weight}, {"bias", next_weight(node, "ADD", size_of(weight, 0))}}, like);
  }
  node.rounds(rows, companion);
  const Value other = transpose(with_heads_repeated(node, matrix, shape_of(rows)), 2, 3);
  return node.call("matmul", {{"self", rows}, {"other", other}},
                   {DType::kFloat32, node.result().geometry.shape});
}

// IM2COL lists the patches, in the kernel's precision, and a product follows.
Value convolution(Node& node) {
  constexpr size_t kIsPlanar = 6;
  const bool is_direct = node.type() == "CONV_2D", is_planar = is_direct || node.integer(kIsPlanar) != 0;
  const int64_t rank = is_planar ? 4 : 3;
  const Value weight = trimmed_to(node.whole(0), rank), input = trimmed_to(node.whole(1), rank);
  require(rank_of(weight) == rank && rank_of(input) == rank);
  const Shape recorded = node.result().geometry.shape;
  const Format patches = is_direct ? node.format(0) : Format::of(node.result().geometry.dtype);
  Shape shape = recorded;
  if (!is_direct) {
    const auto product = node.next("MUL_MAT");
    const auto contents = [&](const Tensor& tensor) {
      return node.rewriting.recorded.snapshots[tensor.snapshot].pieces;
    };
    if (!product || contents(product->recorded(1)) != contents(node.recorded(0)) ||
        !product->recorded(1).geometry.is_contiguous() ||
        product->recorded(1).geometry.numel() != weight.tensor.geometry.numel())
      throw Unsupported();
    node.absorb(*product);
    shape = {size_of(input, 0), size_of(weight, 0)};
    shape.insert(shape.end(), recorded.end() - rank + 1, recorded.end() - 1);
  }
  const auto setting = [&](size_t first) {
    return is_planar ? Shape{node.integer(first + 1), node.integer(first)} : Shape{node.integer(first)};
  };
  node.rounds(input, patches);
  if (!node.format(0).rounds()) node.rounds(weight, patches);
  const Value bias = shape[0] == 1 ? next_weight(node, "ADD", shape[1], numel(shape) / shape[1]) : Value();
  const Value result = node.call(is_planar ? "conv2d" : "conv1d",
                                 {{"input", input},
                                  {"weight", weight},
                                  {"bias", bias},
                                  {"stride", setting(0)},
                                  {"padding", setting(2)},
                                  {"dilation", setting(4)},
                                  {"groups", 1}},
                                 {DType::kFloat32, shape});
  return is_direct ? result : transpose(result, 0, 1);
}

Value norm(Node& node) {
  const Value input = node.in(0);
  const int64_t width = size_of(input, -1);
  const Value weight = next_weight(node, "MUL", width);
  const Value bias = is_tensor(weight) ? next_weight(node, "ADD", width) : Value();
  return node.alike("layer_norm", {{"input", input},
                                   {"normalized_shape", Shape{width}},
                                   {"weight", weight},
                                   {"bias", bias},
                                   {"eps", node.real(0)}});
}

// Its gain stays a step of its own, as in most models.
Value rms_norm(Node& node) {
  const Value input = node.in(0);
  return node.alike(
      "rms_norm",
      {{"input", input}, {"normalized_shape", Shape{size_of(input, -1)}}, {"weight"}, {"eps", node.real(0)}});
}

Value l2_norm(Node& node) {
  const Value input = node.in(0);
  const Value length =
      node.call("linalg_vector_norm", {{"self", input}, {"ord", 2}, {"dim", Shape{-1}}, {"keepdim", true}},
                {DType::kFloat32, with_size(shape_of(input), -1, 1)});
  return node.binary("div", input, {"", node.alike("clamp_min", {{"self", length}, {"min", node.real(0)}})});
}

Value group_norm(Node& node) {
  const Value input = node.whole(0);
  require(node.integer(0) > 0 && size_of(input, 1) % node.integer(0) == 0);
  return node.alike(
      "group_norm",
      {{"input", input}, {"num_groups", node.integer(0)}, {"weight"}, {"bias"}, {"eps", node.real(1)}});
}

// The last layer takes the tokens whose results are wanted, which is a view if they are neighbours.
Value looked_up(Node& node) {
  const Value rows = trimmed_to(node.whole(0), 2);
  require(rank_of(rows) == 2 && node.recorded(1).geometry.numel() == node.recorded(1).geometry.shape.back());
  if (node.is_weight(0))
    return node.call("embedding", {{"weight", rows}, {"indices", trimmed_to(node.whole(1), 2)}}, node.out());
  const std::vector<double> given = node.is_given(1) ? node.numbers(1) : std::vector<double>();
  if (!given.empty() &&
      std::ranges::adjacent_find(given, [](double a, double b) { return b != a + 1; }) == given.end())
    return slice(rows, 0, static_cast<int64_t>(given[0]), std::ssize(given));
  const Value indices = trimmed_to(node.whole(1), 1);
  return node.call("index_select", {{"self", rows}, {"dim", 0}, {"index", indices}},
                   {dtype_of(rows), {size_of(indices, 0), size_of(rows, 1)}});
}

Value pool(Node& node) {
  const auto setting = [&](size_t first) { return Shape{node.integer(first + 1), node.integer(first)}; };
  require(node.integer(0) == 0 || node.integer(0) == 1);
  return node.call(
      node.integer(0) == 0 ? "max_pool2d" : "avg_pool2d",
      {{"self", node.whole(0)}, {"kernel_size", setting(1)}, {"stride", setting(3)}, {"padding", setting(5)}},
      {DType::kFloat32, node.result().geometry.shape});
}

}  // namespace layerdiff::ggml
