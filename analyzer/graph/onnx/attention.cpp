// Attention, in ONNX's spelling and in the runtime's two, and rotary embeddings.
#include <cmath>
#include <numeric>

#include "analyzer/graph/onnx/meanings.h"

namespace layerdiff::onnx {
namespace {

// As batch, head, token and feature, if it is not so already.
Value by_head(Node& node, const Value& value, int64_t heads) {
  if (rank_of(value) == 4) return value;
  require(rank_of(value) == 3 && heads > 0);
  return transpose(
      node.reshape(value, {size_of(value, 0), size_of(value, 1), heads, size_of(value, 2) / heads}), 1, 2);
}

Value like_output(Node& node, const Value& by_heads) {
  const Shape shape = node.out().shape;
  return shape.size() == 4 ? by_heads : node.reshape(transpose(by_heads, 1, 2), shape);
}

struct Attending {
  Value queries, keys, values;
  Value mask;  // true where a key counts, or numbers that are added

  // Appends to a cache, and returns it from this output on.
  void continue_from(Node& node, size_t past, size_t output) {
    if (node.has(past)) {
      keys = node.join({node.in(past), keys}, 2);
      values = node.join({node.in(past + 1), values}, 2);
    }
    node.returns(output, keys);
    node.returns(output + 1, values);
  }

  void hide(Node& node, const Value& visible) {
    if (!is_tensor(mask)) {
      mask = visible;
      return;
    }
    const Shape shape{size_of(queries, 0), size_of(queries, 1), size_of(queries, 2), size_of(keys, 2)};
    mask =
        dtype_of(mask) == DType::kBool
            ? node.binary("bitwise_and", mask, {"", visible})
            : node.call("where.ScalarOther",
                        {{"condition", expand(visible, shape)}, {"self", mask}, {"other", -HUGE_VAL}}, shape);
  }

  // The runtime's own operators take a length for each sample, or a number for each key.
  void hide_padding(Node& node, const Value& padding) {
    const int64_t batch = size_of(queries, 0), length = size_of(keys, 2);
    require(size_of(padding, 0) == batch && rank_of(padding) <= 3);
    if (rank_of(padding) > 1) {
      const Value visible = node.cast(padding, DType::kBool);
      return hide(node,
                  node.reshape(visible, {batch, 1, rank_of(padding) == 3 ? size_of(padding, 1) : 1, length}));
    }
    const Value places = node.call("arange", {{"end", length}}, Geometry{DType::kInt64, {length}});
    hide(node, node.call("lt.Tensor", {{"self", places}, {"other", node.reshape(padding, {batch, 1, 1, 1})}},
                         Geometry{DType::kBool, {batch, 1, 1, length}}));
  }

  // `earlier` keys precede the first query's own.
  Value result(Node& node, bool is_causal, int64_t earlier, const Value* scale) {
    if (is_causal && (earlier > 0 || is_tensor(mask))) {
      const Geometry square{DType::kBool, {size_of(queries, 2), size_of(keys, 2)}};
      const Value all = node.call("ones", {{"size", square.shape}, {"dtype", square.dtype}}, square);
      hide(node, node.alike("tril", {{"self", all}, {"diagonal", earlier}}));
      is_causal = false;
    }
    const Value attended = node.call("scaled_dot_product_attention",
                                     {{"query", queries},
                                      {"key", keys},
                                      {"value", values},
                                      {"attn_mask", mask},
                                      {"dropout_p", 0.0},
                                      {"is_causal", is_causal},
                                      {"scale", scale != nullptr && scale->real != 0 ? *scale : Value()},
                                      {"enable_gqa", size_of(queries, 1) != size_of(keys, 1)}},
                                     with_size(shape_of(queries), 3, size_of(values, 3)));
    return like_output(node, attended);
  }
};

// A smaller fill would leave hidden keys some weight.
void require_hiding_fill(Node& node) {
  require(node.real("mask_filter_value", kMaskedBelow) <= kMaskedBelow);
}

}  // namespace

Value attention(Node& node) {
  node.ignore({"softmax_precision", "qk_matmul_output_mode"});
  require(node.real("softcap", 0) == 0 && node.integer("left_window_size", -1) < 0 &&
          node.integer("right_window_size", -1) < 0);
  const int64_t heads = node.integer("q_num_heads", 0), shared = node.integer("kv_num_heads", 0);
  Attending it{by_head(node, node.in(0), heads), by_head(node, node.in(1), shared),
               by_head(node, node.in(2), shared), node.optional(3)};
  const int64_t own = size_of(it.keys, 2);
  it.continue_from(node, 4, 1);
  require(!is_tensor(it.mask) || (rank_of(it.mask) >= 2 && size_of(it.mask, -1) == size_of(it.keys, 2) &&
                                  (dtype_of(it.mask) == DType::kBool || is_inexact(dtype_of(it.mask)))));
  return it.result(node, node.flag("is_causal"), size_of(it.keys, 2) - own, node.attribute("scale"));
}

Value packed_attention(Node& node) {
  require_hiding_fill(node);
  const Value input = node.in(0), weight = node.in(1);
  const int64_t heads = node.integer("num_heads"), all = size_of(weight, 1);
  const Shape widths = node.integers("qkv_hidden_sizes", Shape(3, all / 3));
  require(widths.size() == 3 && rank_of(input) == 3);
  const Value projected =
      node.call("linear", {{"input", input}, {"weight", transpose(weight, 0, 1)}, {"bias", node.optional(2)}},
                with_size(shape_of(input), -1, all));
  Attending it{by_head(node, slice(projected, 2, 0, widths[0]), heads),
               by_head(node, slice(projected, 2, widths[0], widths[1]), heads),
               by_head(node, slice(projected, 2, widths[0] + widths[1], widths[2]), heads), node.optional(5)};
  if (node.has(4)) {
    it.keys = node.join({select(node.in(4), 0, 0), it.keys}, 2);
    it.values = node.join({select(node.in(4), 0, 1), it.values}, 2);
  }
  if (node.wants(1))
    node.returns(1,
                 node.call("stack", {{"tensors", std::vector{it.keys, it.values}}, {"dim", 0}}, node.out(1)));
  if (node.has(3)) it.hide_padding(node, node.in(3));
  return it.result(node, node.flag("unidirectional"), size_of(it.keys, 2) - size_of(input, 1),
                   node.attribute("scale"));
}

Value multi_head_attention(Node& node) {
  require_hiding_fill(node);
  const int64_t heads = node.integer("num_heads");
  std::array<Value, 3> parts;
  for (int64_t input = 0, start = 0; input < 3; ++input) {
    Value part = node.in(input);
    // Keys and values that come by head have had their bias.
    if (node.has(3) && rank_of(part) == 3)
      part = node.binary("add", part, {"", slice(node.in(3), 0, start, size_of(part, 2))});
    start += size_of(part, -1);
    parts[input] = by_head(node, part, heads);
  }
  Attending it{parts[0], parts[1], parts[2], node.optional(5)};
  const int64_t own = size_of(it.keys, 2);
  it.continue_from(node, 6, 1);
  if (node.has(4)) it.hide_padding(node, node.in(4));
  return it.result(node, node.flag("unidirectional"), size_of(it.keys, 2) - own, node.attribute("scale"));
}

Value rotary_embedding(Node& node) {
  const bool is_standard = node.schema.name.starts_with("onnx::");
  const size_t cosines = is_standard ? 1 : 2, positions = is_standard ? 3 : 1;
  const int64_t half = size_of(node.in(cosines), -1), given_heads = node.integer("num_heads", 0);
  const int64_t turned = node.integer("rotary_embedding_dim", 0);
  require(half > 0 && (turned == 0 || turned == 2 * half) && node.real("scale", 1) == 1);
  const Value input =
      by_head(node, node.in(0), given_heads > 0 ? given_heads : size_of(node.in(0), -1) / (2 * half));
  const auto table = [&](size_t index) {
    Value rows = node.in(index);
    if (node.has(positions) && rank_of(node.in(positions)) < 2) {
      rows = slice(rows, 0, node.number(positions).integer, size_of(input, 2));
    } else if (node.has(positions)) {
      rows = node.call("index.Tensor", {{"self", rows}, {"indices", std::vector{node.in(positions)}}},
                       Shape{size_of(node.in(positions), 0), size_of(input, 2), half});
    }
    return node.reshape(rows, {rank_of(rows) == 3 ? size_of(rows, 0) : 1, 1, size_of(input, 2), half});
  };
  const Value cosine = table(cosines), sine = table(cosines + 1);
  const bool is_interleaved = node.flag("interleaved");
  const Value first = slice(input, 3, 0, half, is_interleaved ? 2 : 1),
              second = slice(input, 3, is_interleaved ? 1 : half, half, is_interleaved ? 2 : 1);
  const auto times = [&](const Value& a, const Value& b) { return node.binary("mul", a, {"", b}); };
  const Value real = node.binary("sub", times(first, cosine), {"", times(second, sine)}),
              imaginary = node.binary("add", times(second, cosine), {"", times(first, sine)});
  std::vector<Value> parts{real, imaginary};
  if (is_interleaved) {
    Shape pairs = shape_of(real);
    pairs.push_back(2);
    parts = {node.reshape(node.call("stack", {{"tensors", parts}, {"dim", -1}}, pairs),
                          with_size(shape_of(real), 3, 2 * half))};
  }
  if (size_of(input, 3) > 2 * half) parts.push_back(slice(input, 3, 2 * half, size_of(input, 3) - 2 * half));
  return like_output(node, parts.size() == 1 ? parts[0] : node.join(parts, 3));
}

}  // namespace layerdiff::onnx
