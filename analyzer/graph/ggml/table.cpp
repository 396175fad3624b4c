// The meaning of ggml's operators.
#include "analyzer/graph/ggml/table.h"

namespace layerdiff::ggml {
namespace {

std::string in_lower_case(std::string_view name) {
  std::string lower(name);
  std::ranges::transform(lower, lower.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return lower;
}

Value namesake(Node& node) {
  return node.call(in_lower_case(node.type()), {{"self", node.in(0)}}, node.out());
}

Value tiled(Node& node, const Value& value, bool broadcasts) {
  const Shape shape = node.out().shape;
  require(rank_of(value) <= std::ssize(shape));
  Shape counts = shape;
  for (int64_t dim = 1; dim <= rank_of(value); ++dim) {
    const int64_t size = size_of(value, -dim);
    require(shape.end()[-dim] % size == 0);
    broadcasts &= size == 1 || size == shape.end()[-dim];
    counts.end()[-dim] /= size;
  }
  return broadcasts ? value : node.call("repeat", {{"self", value}, {"repeats", counts}}, node.out());
}

Value arithmetic(Node& node) {
  const Value self = node.in(0), other = node.in(1);
  return node.binary(in_lower_case(node.type()), self, {"", tiled(node, other, true)});
}

Value repeated(Node& node) { return tiled(node, node.in(0), false); }

Value squared(Node& node) { return node.alike("pow.Tensor_Scalar", {{"self", node.in(0)}, {"exponent", 2}}); }

Value scaled(Node& node) {
  const Value product = node.binary("mul", node.in(0), {"", node.real(0)});
  return node.real(1) == 0 ? product : node.binary("add", product, {"", node.real(1)});
}

Value clamped(Node& node) {
  return node.alike("clamp", {{"self", node.in(0)}, {"min", node.real(0)}, {"max", node.real(1)}});
}

Value reduced(Node& node) {
  if (node.type() == "SUM") return node.call("sum", {{"self", node.in(0)}}, {DType::kFloat32, {}});
  return node.call(node.type() == "MEAN" ? "mean.dim" : "sum.dim_IntList",
                   {{"self", node.in(0)}, {"dim", Shape{-1}}, {"keepdim", true}}, node.out());
}

Value running_sum(Node& node) { return node.alike("cumsum", {{"self", node.in(0)}, {"dim", -1}}); }

Value copied(Node& node) {
  const Value source = node.in(0);
  return is_inexact(dtype_of(source)) == is_inexact(node.out().dtype)
             ? node.alike("clone", {{"self", source}})
             : node.cast(source, node.out().dtype);
}

Value joined(Node& node) {
  const Value first = node.whole(0), second = node.whole(1);
  const int64_t rank = std::ssize(node.out().shape);
  return node.join({trimmed_to(first, rank), trimmed_to(second, rank)}, axis_in(rank, -1 - node.integer(0)));
}

// Older releases pad only at the ends, and have no parameters.
Value padded(Node& node) {
  constexpr size_t kIsCircular = 8;
  require(node.integer(kIsCircular) == 0);
  const Value input = node.whole(0);
  const Shape& shape = node.result().geometry.shape;
  Shape pairs;
  for (int64_t dim = 0; dim < kRank; ++dim) {
    const int64_t before = node.integer(2 * dim);
    pairs.insert(pairs.end(), {before, shape.rbegin()[dim] - size_of(input, -1 - dim) - before});
  }
  while (pairs.size() > 2 && pairs.back() == 0 && pairs.end()[-2] == 0) pairs.resize(pairs.size() - 2);
  return node.call("constant_pad_nd", {{"self", input}, {"pad", pairs}, {"value", 0}},
                   {DType::kFloat32, shape});
}

// SET_ROWS, and a CPY into a cache, are in caches.h.
constexpr Row kRows[]{
    {"ADD SUB MUL DIV", arithmetic, 2},
    {"SQRT LOG SIN COS ABS SGN NEG TANH ELU RELU SIGMOID SILU HARDSWISH HARDSIGMOID EXP EXPM1 SOFTPLUS",
     namesake},
    {"GELU GELU_ERF GELU_QUICK LEAKY_RELU", activation},
    {"REGLU SWIGLU GEGLU GEGLU_ERF GEGLU_QUICK", gated, 2},
    {"SQR", squared},
    {"SCALE", scaled},
    {"CLAMP", clamped},
    {"SUM SUM_ROWS MEAN", reduced},
    {"CUMSUM", running_sum},
    {"DUP CONT CPY", copied},
    {"REPEAT", repeated},
    {"CONCAT", joined, 2},
    {"PAD", padded},
    {"GET_ROWS", looked_up, 2},
    {"NORM", norm},
    {"RMS_NORM", rms_norm},
    {"L2_NORM", l2_norm},
    {"GROUP_NORM", group_norm},
    {"MUL_MAT", product, 2},
    {"IM2COL CONV_2D", convolution, 2},
    {"POOL_2D", pool},
    {"ROPE", rotary, 3},
    {"SOFT_MAX", softmax, 2},
    {"DIAG_MASK_INF", causal_fill},
    {"FLASH_ATTN_EXT", flash_attention, 4},
};

}  // namespace

std::span<const Row> table() { return kRows; }

const Row* row_for(std::string_view type) {
  const auto* found = std::ranges::find_if(
      kRows, [&](const Row& row) { return std::ranges::count(split(row.names, ' '), type) > 0; });
  return found == std::end(kRows) ? nullptr : found;
}

}  // namespace layerdiff::ggml
