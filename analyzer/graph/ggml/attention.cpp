// Attention, be it one node or three, is opened over the keys that some query sees.
#include <bit>
#include <cmath>

#include "analyzer/graph/ggml/table.h"

namespace layerdiff::ggml {
namespace {

// ALiBi's, for a mask that holds distances.
double slope_of(int64_t head, int64_t heads, double largest_bias) {
  const auto whole = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(heads)));
  const double exponent =
      head < whole ? static_cast<double>(head + 1) : static_cast<double>(head - whole) + 0.5;
  return std::exp2(-largest_bias * exponent / static_cast<double>(whole));
}

// An input of some node.
struct Source {
  Node& node;
  size_t input;
};

class Mask {
 public:
  // `scores` has a size for the batch, the heads, the queries and the keys.
  Mask(const Source& source, Shape scores, double largest_bias, bool drops_keys)
      : scores_(std::move(scores)), largest_bias_(largest_bias) {
    if (source.node.has(source.input)) {
      Value own = slice(tensor_value(source.node.recorded(source.input)), 2, 0, scores_[2]);
      require(size_of(own, 3) == scores_[3]);
      shape_ = shape_of(own);
      for (const int dim : {0, 1}) require(shape_[dim] == 1 || shape_[dim] == scores_[dim]);
      const auto values = source.node.is_given(source.input) || source.node.is_weight(source.input)
                              ? source.node.rewriting.wide_values(own.tensor)
                              : std::nullopt;
      if (values) given_ = to_doubles(*values);
      if (!values) computed_ = slice(source.node.whole(source.input), 2, 0, scores_[2]);
      require(values || largest_bias == 0);
    }
    for (int64_t key = 0; key < scores_[3]; ++key) {
      bool is_seen = !given_ || !drops_keys;
      for (int64_t at = key; !is_seen && at < numel(shape_); at += scores_[3])
        is_seen = doubles(given_.value_or(Array()))[at] != -HUGE_VAL;
      if (is_seen) keys.push_back(key);
    }
  }

  Shape keys;
  bool is_causal = false;

  // As PyTorch's attention takes it, which is none where is_causal or nothing at all says the same.
  Value opened(Node& node, bool as_numbers) {
    if (!given_) return computed_;
    const Shape shape{shape_[0], largest_bias_ > 0 ? scores_[1] : shape_[1], scores_[2], std::ssize(keys)};
    std::vector<double> entries;
    bool is_plain = !as_numbers, hides_nothing = true;
    is_causal = shape[2] == shape[3];
    for (int64_t row = 0; row < shape[0] * shape[1] * shape[2]; ++row) {
      const int64_t query = row % shape[2], head = row / shape[2] % shape[1],
                    sample = row / shape[2] / shape[1];
      const auto own =
          doubles(*given_).subspan(((sample * shape_[1] + head % shape_[1]) * shape[2] + query) * shape_[3]);
      const double slope = largest_bias_ > 0 ? slope_of(head, shape[1], largest_bias_) : 1;
      for (int64_t key = 0; key < shape[3]; ++key) {
        const double entry = entries.emplace_back(own[keys[key]] * slope);
        is_plain &= entry == 0 || entry == -HUGE_VAL;
        hides_nothing &= entry == 0;
        is_causal &= (entry == 0) == (key <= query);
      }
    }
    is_causal &= is_plain && !hides_nothing;
    if (is_causal || hides_nothing) return {};
    if (is_plain) std::ranges::transform(entries, entries.begin(), [](double entry) { return entry == 0; });
    return node.constant(entries, shape, is_plain ? DType::kBool : DType::kFloat32);
  }

 private:
  Shape scores_, shape_;
  double largest_bias_;
  std::optional<Array> given_;
  Value computed_;
};

Value softmax_of(Node& node, Value scores, const Value& mask) {
  if (is_tensor(mask)) scores = node.binary("add", scores, {"", mask});
  return node.alike("softmax.int", {{"self", scores}, {"dim", -1}});
}

struct Attention {
  Source queries, keys, values, mask;
  bool has_turned_values = false;
  double scale = 1, largest_bias = 0, cap = 0;

  // By batch, head, token and feature.
  Value open(Node& node) const {
    const Value asking = queries.node.whole(queries.input);
    const bool is_cached = keys.node.is_cache(keys.input) && values.node.is_cache(values.input);
    Mask hidden(mask, with_size(shape_of(asking), 3, keys.node.recorded(keys.input).geometry.shape[2]),
                largest_bias, is_cached);
    const auto read = [&](const Source& source, int64_t dim) {
      require(hidden.keys.empty() ||
              hidden.keys.back() < source.node.recorded(source.input).geometry.shape[dim]);
      node.keeps_in(source.node.format(source.input));
      const Value all = source.node.is_cache(source.input)
                            ? node.caches.read(node, source.node.recorded(source.input), dim, hidden.keys)
                            : source.node.whole(source.input);
      node.begin();
      return transpose(all, dim, 2);
    };
    const Value known = read(keys, 2), held = read(values, has_turned_values ? 3 : 2);
    const Value bias = hidden.opened(node, cap != 0);
    node.rounds(asking, keys.node.format(keys.input).companion());
    const Geometry like{DType::kFloat32, with_size(shape_of(asking), 3, size_of(held, 3))};
    if (cap == 0) {
      return node.call("scaled_dot_product_attention",
                       {{"query", asking},
                        {"key", known},
                        {"value", held},
                        {"attn_mask", bias},
                        {"dropout_p", 0.0},
                        {"is_causal", hidden.is_causal},
                        {"scale", scale},
                        {"enable_gqa", size_of(asking, 1) != size_of(known, 1)}},
                       like);
    }
    const Value columns = transpose(with_heads_repeated(node, known, like.shape), 2, 3);
    Value scores = node.call("matmul", {{"self", asking}, {"other", columns}},
                             {like.dtype, with_size(like.shape, 3, size_of(known, 2))});
    scores = node.binary("div", node.binary("mul", scores, {"", scale}), {"", cap});
    scores = softmax_of(node, node.binary("mul", node.alike("tanh", {{"self", scores}}), {"", cap}), bias);
    return node.call("matmul", {{"self", scores}, {"other", with_heads_repeated(node, held, like.shape)}},
                     like);
  }
};

}  // namespace

// It adds each key's share to a sum that has the values' precision.
Value flash_attention(Node& node) {
  const Attention attention{{node, 0}, {node, 1},    {node, 2},    {node, 3},
                            false,     node.real(0), node.real(1), node.real(2)};
  const Value result = attention.open(node);
  const auto keys = static_cast<double>(node.recorded(1).geometry.shape[2]);
  if (node.format(2).half() == DType::kFloat16) node.keeps_in(node.format(2), std::sqrt(keys) / 2);
  return transpose(result, 1, 2);
}

std::optional<Value> attention_from(Node& scores) {
  auto weights = scores.next("SOFT_MAX");
  auto sum = weights && weights->input_count() <= 2 ? weights->next("MUL_MAT", 1) : std::nullopt;
  const auto is_ready = [&](const Node& node, size_t input) {
    const SnapshotId id = node.has(input) ? node.recorded(input).snapshot : 0;
    return id == 0 || scores.rewriting.opened.contains(id) || scores.rewriting.leaves.contains(id);
  };
  if (!weights || !sum || scores.is_weight(0) || !is_ready(*weights, 1) || !is_ready(*sum, 0) ||
      sum->format(0).is_quantized() || weights->recorded(0) != scores.result() ||
      sum->recorded(1) != weights->result())
    return std::nullopt;
  scores.absorb(*weights);
  scores.absorb(*sum);
  scores.keeps_in(sum->format(0), 1);  // the weights are rounded to it too
  return Attention{{scores, 1}, {scores, 0},      {*sum, 0},       {*weights, 1},
                   true,        weights->real(0), weights->real(1)}
      .open(scores);
}

Value softmax(Node& node) {
  Value scores = node.has(1) ? node.whole(0) : node.in(0);
  const Value mask =
      node.has(1) ? Mask({node, 1}, shape_of(scores), node.real(1), false).opened(node, true) : Value();
  if (node.real(0) != 1) scores = node.binary("mul", scores, {"", node.real(0)});
  return softmax_of(node, scores, mask);
}

Value causal_fill(Node& node) {
  const Value scores = node.in(0);
  const Geometry square{DType::kBool, {size_of(scores, -2), size_of(scores, -1)}};
  const Value all = node.call("ones", {{"size", square.shape}, {"dtype", square.dtype}}, square);
  const Value later = node.alike("triu", {{"self", all}, {"diagonal", node.integer(0) + 1}});
  return node.alike("masked_fill.Scalar", {{"self", scores}, {"mask", later}, {"value", -HUGE_VAL}});
}

bool makes_mask(const Node& node) {
  const auto readers = node.rewriting.readers.find(node.result().snapshot);
  return readers != node.rewriting.readers.end() &&
         std::ranges::all_of(readers->second, [&](const Operator* op) {
           const Node reader(node.rewriting, node.caches, *op);
           const size_t input = reader.type() == "SOFT_MAX" ? 1 : 3;
           return (input == 1 || reader.type() == "FLASH_ATTN_EXT") && reader.has(input) &&
                  op->arguments[input].tensor.snapshot == node.result().snapshot;
         });
}

}  // namespace layerdiff::ggml
