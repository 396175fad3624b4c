#include "analyzer/graph/ggml/table.h"

namespace layerdiff::ggml {
namespace {

constexpr double kQuickFactor = 1.702;

// Two of them are looked up in a table that goes from float16 to float16.
Value gelu_of(Node& node, const Value& input) {
  if (node.type().ends_with("_ERF")) return node.alike("gelu", {{"self", input}, {"approximate", "none"}});
  const Format halves = Format::of(DType::kFloat16);
  node.rounds(input, halves);
  node.keeps_in(halves, 1);
  if (!node.type().ends_with("_QUICK")) return node.alike("gelu", {{"self", input}, {"approximate", "tanh"}});
  return node.binary("mul", input,
                     {"", node.alike("sigmoid", {{"self", node.binary("mul", input, {"", kQuickFactor})}})});
}

}  // namespace

Value activation(Node& node) {
  if (node.type() != "LEAKY_RELU") return gelu_of(node, node.in(0));
  return node.alike("leaky_relu", {{"self", node.in(0)}, {"negative_slope", node.real(0)}});
}

// With one input, its halves are the two.
Value gated(Node& node) {
  Value gate = node.in(0), other;
  if (node.has(1)) {
    other = node.in(1);
  } else {
    const int64_t half = size_of(gate, -1) / 2, start = node.integer(1) != 0 ? half : 0;
    other = slice(gate, -1, half - start, half);
    gate = slice(gate, -1, start, half);
  }
  const Value opened = node.type().starts_with("GE")
                           ? gelu_of(node, gate)
                           : node.alike(node.type() == "REGLU" ? "relu" : "silu", {{"self", gate}});
  return node.binary("mul", opened, {"", other});
}

}  // namespace layerdiff::ggml
