// What the runtime's optimisers make of several nodes.
#include <numeric>

#include "analyzer/graph/onnx/meanings.h"

namespace layerdiff::onnx {
namespace {

Value activated(Node& node, const Value& input, const std::string& name,
                const std::vector<double>& settings) {
  if (name.empty()) return input;
  if (name == "Relu" || name == "Sigmoid" || name == "Tanh" || name == "Softplus") {
    std::string spelling = name;
    spelling[0] = static_cast<char>(std::tolower(spelling[0]));
    return node.call(spelling, {{"self", input}});
  }
  require(!settings.empty());
  if (name == "LeakyRelu") return node.call("leaky_relu", {{"self", input}, {"negative_slope", settings[0]}});
  if (name == "Elu") return node.call("elu", {{"self", input}, {"alpha", settings[0]}});
  require(settings.size() == 2);
  if (name == "Clip")
    return node.call("clamp", {{"self", input}, {"min", settings[0]}, {"max", settings[1]}});
  require(name == "HardSigmoid");
  return hard_sigmoid_of(node, input, settings[0], settings[1]);
}

}  // namespace

Value fused_convolution(Node& node) {
  Value result = convolution(node);
  if (node.has(3)) result = node.binary("add", result, {"", node.in(3)});
  std::vector<double> settings;
  if (const Value* given = node.attribute("activation_params"))
    std::ranges::transform(given->items, std::back_inserter(settings), &Value::real);
  return activated(node, result, node.text("activation", ""), settings);
}

Value fused_gemm(Node& node) {
  const std::string name = node.text("activation", "");
  const double usual = name == "LeakyRelu" ? 0.01 : name == "HardSigmoid" ? 0.2 : 1;
  return activated(node, gemm(node), name,
                   {node.real("activation_alpha", usual), node.real("activation_beta", 0.5)});
}

Value fused_product(Node& node) {
  const auto factor = [&](size_t input, const std::string& side) {
    Value value = node.in(input);
    const bool moves_batch = node.flag("transBatch" + side), is_turned = node.flag("trans" + side);
    // Its first axis belongs before the last.
    for (int64_t axis = 0; moves_batch && axis + 2 < rank_of(value); ++axis)
      value = transpose(value, axis, axis + 1);
    return is_turned && rank_of(value) > 1 ? transpose(value, -1, -2) : value;
  };
  const Value product = node.call("matmul", {{"self", factor(0, "A")}, {"other", factor(1, "B")}});
  const double alpha = node.real("alpha", 1);
  return alpha == 1 ? product : node.binary("mul", product, {"", alpha});
}

Value biased_gelu(Node& node) {
  const Value input = node.has(1) ? node.binary("add", node.in(0), {"", node.in(1)}) : node.in(0);
  return node.call("gelu", {{"self", input}, {"approximate", node.type() == "FastGelu" ? "tanh" : "none"}});
}

Value skip_norm(Node& node) {
  const bool is_simplified = node.type() == "SkipSimplifiedLayerNormalization";
  const size_t bias = is_simplified ? 3 : 4;
  const double eps = node.real("epsilon", 1e-12);
  const Value sum =
      node.binary("add", node.has(bias) ? node.binary("add", node.in(0), {"", node.in(bias)}) : node.in(0),
                  {"", node.in(1)});
  node.returns(3, sum);
  return is_simplified ? rms_normalized(node, sum, -1, node.in(2), eps)
                       : layer_normalized(node, sum, -1, node.in(2), node.optional(3), eps);
}

Value embedding_norm(Node& node) {
  node.ignore({"mask_index_type"});
  Value sum = looked_up(node, node.in(2), node.in(0));
  if (node.has(1)) sum = node.binary("add", sum, {"", looked_up(node, node.in(4), node.in(1))});
  const int64_t length = size_of(node.in(0), 1);
  const Value positions =
      node.has(8) ? node.in(8) : node.call("arange", {{"end", length}}, Geometry{DType::kInt64, {length}});
  sum = node.binary("add", sum, {"", looked_up(node, node.in(3), positions)});
  if (node.has(7) && node.wants(1))
    node.returns(
        1, node.call("sum.dim_IntList",
                     {{"self", node.in(7)}, {"dim", Shape{1}}, {"keepdim", false}, {"dtype", DType::kInt32}},
                     node.out(1)));
  node.returns(2, sum);
  return layer_normalized(node, sum, -1, node.in(5), node.in(6), node.real("epsilon", 1e-12));
}

}  // namespace layerdiff::onnx
