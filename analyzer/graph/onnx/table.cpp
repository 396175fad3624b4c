// The table of what ONNX's operators mean, and those that ONNX Runtime adds. A node that has an attribute or
// an input which its meaning does not read stays opaque, so a later opset cannot change one unnoticed.
#include "analyzer/graph/onnx/table.h"

#include <charconv>

namespace layerdiff::onnx {
namespace {

constexpr Row kRows[]{
    {"Abs", 6, "abs self"},
    {"Acos", 7, "acos self"},
    {"Acosh", 9, "acosh self"},
    {"Asin", 7, "asin self"},
    {"Asinh", 9, "asinh self"},
    {"Atan", 7, "atan self"},
    {"Atanh", 9, "atanh self"},
    {"BitwiseNot Not", 1, "bitwise_not self"},
    {"Ceil", 6, "ceil self"},
    {"Celu", 12, "celu self alpha=alpha:1"},
    {"Cos", 7, "cos self"},
    {"Cosh", 9, "cosh self"},
    {"Elu", 6, "elu self alpha=alpha:1"},
    {"Erf", 9, "erf self"},
    {"Exp", 6, "exp self"},
    {"Floor", 6, "floor self"},
    {"HardSwish", 14, "hardswish self"},
    {"IsNaN", 9, "isnan self"},
    {"LeakyRelu", 6, "leaky_relu self negative_slope=alpha:0.01"},
    {"Log", 6, "log self"},
    {"Mish", 18, "mish self"},
    {"Neg", 6, "neg self"},
    {"Reciprocal", 6, "reciprocal self"},
    {"Relu", 6, "relu self"},
    {"Round", 11, "round self"},
    {"Sigmoid", 6, "sigmoid self"},
    {"Sign", 9, "sign self"},
    {"Sin", 7, "sin self"},
    {"Sinh", 9, "sinh self"},
    {"Softplus", 1, "softplus self"},
    {"Sqrt", 6, "sqrt self"},
    {"Tan", 7, "tan self"},
    {"Tanh", 6, "tanh self"},
    {"ThresholdedRelu", 10, "threshold self threshold=alpha:1 value=:0"},
    {"Clip", 6, "", clip},
    {"Gelu com.microsoft::Gelu", 1, "", gelu},
    {"HardSigmoid", 6, "", hard_sigmoid},
    {"IsInf", 10, "", is_infinite},
    {"PRelu", 7, "", leaky_by_channel},
    {"Selu", 6, "", selu},
    {"Softsign", 1, "", softsign},
    {"Swish com.microsoft::QuickGelu", 1, "", swish},

    {"Add", 7, "", add},
    {"Sub", 7, "", subtract},
    {"Mul", 7, "", multiply},
    {"Div", 7, "", divide},
    {"Pow", 7, "", power},
    {"Mod", 10, "", modulo},
    {"Max Mean Min Sum", 6, "", of_all_inputs},
    {"And BitwiseAnd", 7, "bitwise_and.Tensor self other"},
    {"BitwiseOr Or", 7, "bitwise_or.Tensor self other"},
    {"BitwiseXor Xor", 7, "bitwise_xor.Tensor self other"},
    {"Equal", 7, "eq.Tensor self other"},
    {"Greater", 7, "gt.Tensor self other"},
    {"GreaterOrEqual", 12, "ge.Tensor self other"},
    {"Less", 7, "lt.Tensor self other"},
    {"LessOrEqual", 12, "le.Tensor self other"},
    {"Where", 9, "where.self condition self other"},

    {"ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare",
     1, "", reduction},
    {"ArgMax ArgMin", 1, "", best_index},
    {"TopK", 1, "", best_values},
    {"CumSum", 11, "", running_sum},
    {"LogSoftmax Softmax", 1, "", softmax},
    {"LpNormalization", 1, "", lp_normalization},

    {"Shape Size", 1, "", nullptr, Row::kGivesSizes},
    {"Flatten Identity Reshape Squeeze Unsqueeze", 1, "", reshaped, Row::kKeepsLevels},
    {"Transpose", 1, "", transposed, Row::kKeepsLevels},
    {"Slice", 1, "", sliced, Row::kKeepsLevels},
    {"Expand", 8, "", expanded, Row::kKeepsLevels},
    {"Gather", 1, "", gather, Row::kKeepsLevels},
    {"Split", 2, "", split_up},
    {"Concat", 4, "", concatenated},
    {"Cast CastLike", 6, "", converted},
    {"GatherElements", 11, "", gather_elements},
    {"GatherND", 11, "", gather_nd},
    {"ScatterElements", 11, "", scatter_elements},
    {"ScatterND", 11, "", scatter_nd},
    {"Tile", 6, "", tile},
    {"Pad", 2, "", pad},
    {"Trilu", 14, "", triangle},
    {"DepthToSpace", 1, "", depth_to_space, Row::kKeepsLevels},
    {"SpaceToDepth", 1, "", space_to_depth, Row::kKeepsLevels},
    {"ConstantOfShape", 9, "", filled},
    {"Range", 11, "", range, Row::kMakesValues},
    {"NonZero", 9, "", non_zero},
    {"RandomNormal RandomNormalLike RandomUniform RandomUniformLike", 1, "", drawn, Row::kMakesValues},

    {"MatMul", 1, "matmul self other"},
    {"Gemm", 7, "", gemm},
    {"Einsum", 12, "", einsum},
    {"Conv", 1, "", convolution},
    {"ConvTranspose", 1, "", transposed_convolution},
    {"AveragePool", 1, "", pool},
    {"MaxPool", 1, "", pool, Row::kKeepsLevels},
    {"GlobalAveragePool GlobalMaxPool", 1, "", global_pool},
    {"Resize Upsample", 9, "", resize, Row::kKeepsLevels},
    {"GridSample", 16, "", grid_sample},
    {"BatchNormalization", 7, "", batch_norm},
    {"InstanceNormalization", 6, "", instance_norm},
    {"GroupNormalization", 21, "", group_norm},
    {"LayerNormalization", 1, "", layer_norm},  // the runtime fuses it in any opset
    {"RMSNormalization SimplifiedLayerNormalization", 1, "", rms_norm},
    {"Dropout", 7, "", dropout, Row::kMakesValues},
    {"GRU LSTM RNN", 7, "", recurrent},
    {"Attention", 23, "", attention},
    {"RotaryEmbedding com.microsoft::RotaryEmbedding", 1, "", rotary_embedding},

    {"com.microsoft::Attention", 1, "", packed_attention},
    {"com.microsoft::MultiHeadAttention", 1, "", multi_head_attention},
    {"com.microsoft::BiasGelu com.microsoft::FastGelu", 1, "", biased_gelu},
    {"com.microsoft::EmbedLayerNormalization", 1, "", embedding_norm},
    {"com.microsoft::FusedConv", 1, "", fused_convolution},
    {"com.microsoft::FusedGemm", 1, "", fused_gemm},
    {"com.microsoft::FusedMatMul", 1, "", fused_product},
    {"com.microsoft::SkipLayerNormalization com.microsoft::SkipSimplifiedLayerNormalization", 1, "",
     skip_norm},

    {"QuantizeLinear com.microsoft::QuantizeLinear", 1, "", quantize},
    {"DequantizeLinear com.microsoft::DequantizeLinear", 1, "", dequantize, Row::kMakesValues},
    {"DynamicQuantizeLinear", 11, "", dynamic_quantize},
    {"ConvInteger MatMulInteger", 10, "", integer_layer},
    {"QLinearConv QLinearMatMul", 10, "", linear_layer_on_levels},
    {"com.microsoft::DynamicQuantizeMatMul", 1, "", dynamic_product},
    {"com.microsoft::MatMulIntegerToFloat", 1, "", integer_product_to_float},
    {"com.microsoft::MatMulNBits", 1, "", narrow_product},
    {"com.microsoft::QGemm", 1, "", gemm_on_levels},
    {"com.microsoft::QLinearConcat", 1, "", concatenated_levels},
    {"com.microsoft::QLinearAdd com.microsoft::QLinearAveragePool com.microsoft::QLinearGlobalAveragePool "
     "com.microsoft::QLinearLeakyRelu com.microsoft::QLinearMul com.microsoft::QLinearSigmoid "
     "com.microsoft::QLinearSoftmax",
     1, "", function_on_levels},
};

struct Namesake {
  std::string_view argument, attribute;
  std::string_view type;  // a part of the operator's name; empty for any
};

// The first that fits holds. An argument with no row has its attribute's name, or none.
constexpr Namesake kNamesakes[]{
    {"approximate", "approximate"},
    {"dilation", "dilations"},
    {"dim", "axes", "Reduce"},
    {"dim", "axis"},
    {"eps", "epsilon"},
    {"groups", "group"},
    {"interpolation_mode", "mode"},
    {"is_causal", "unidirectional", "com.microsoft"},
    {"keepdim", "keepdims"},
    {"kernel_size", "kernel_shape"},
    {"negative_slope", "activation_params", "FusedConv"},
    {"negative_slope", "activation_alpha", "FusedGemm"},
    {"negative_slope", "alpha"},
    {"min", "activation_params", "FusedConv"},
    {"max", "activation_params", "FusedConv"},
    {"normalized_shape", "axis"},
    {"other", "alpha", "FusedMatMul"},
    {"pad", "pads"},
    {"padding", "pads"},
    {"stride", "strides"},
    {"upscale_factor", "blocksize"},
    {"value", "constant_value", "Pad"},
};
constexpr std::string_view kSameNames =
    "align_corners alpha beta ceil_mode count_include_pad equation is_causal largest max min mode num_groups "
    "output_padding "
    "padding_mode scale";

}  // namespace

Value Row::open(Node& node) const {
  if (meaning != nullptr) return meaning(node);
  const auto words = split(call, ' ');
  Arguments arguments;
  for (size_t input = 0; const std::string_view word : std::span(words).subspan(1)) {
    const auto sides = split(word, '=');
    const std::string formal(sides[0]);
    if (sides.size() == 1) {
      arguments.emplace_back(formal.c_str(), node.in(input++));
      continue;
    }
    const size_t colon = sides[1].find(':');
    double otherwise = 0;
    std::from_chars(&sides[1][colon + 1], word.data() + word.size(), otherwise);
    arguments.emplace_back(formal.c_str(), node.real(sides[1].substr(0, colon), otherwise));
  }
  return node.call(words[0], std::move(arguments));
}

std::span<const Row> table() { return kRows; }

const Row* row_for(const Schema& schema) {
  static const auto kByName = [] {
    std::map<std::string, const Row*> rows;
    for (const Row& row : kRows) {
      for (const std::string_view name : split(row.names, ' '))
        rows[(name.find(':') == std::string_view::npos ? "onnx::" : "") + std::string(name)] = &row;
    }
    return rows;
  }();
  const auto found = kByName.find(schema.name);
  return found != kByName.end() && std::strtol(schema.overload.c_str(), nullptr, 10) >= found->second->since
             ? found->second
             : nullptr;
}

std::string attribute_for(std::string_view type, std::string_view argument) {
  for (const Namesake& row : kNamesakes) {
    if (row.argument == argument && type.find(row.type) != std::string_view::npos)
      return std::string(row.attribute);
  }
  return std::ranges::count(split(kSameNames, ' '), argument) > 0 ? std::string(argument) : "";
}

}  // namespace layerdiff::onnx
