// The meanings that take more than a row of the table. Each returns the node's first result.
#pragma once

#include "analyzer/graph/onnx/node.h"

namespace layerdiff::onnx {

using Meaning = Value(Node&);

// arithmetic.cpp
Meaning add, subtract, multiply, divide, power, modulo, of_all_inputs, clip, gelu, hard_sigmoid, selu,
    softsign, swish, leaky_by_channel, is_infinite, reduction, best_index, best_values, running_sum, softmax,
    lp_normalization;

// movement.cpp
Meaning reshaped, transposed, sliced, split_up, expanded, concatenated, converted, gather, gather_elements,
    gather_nd, scatter_nd, scatter_elements, tile, pad, triangle, depth_to_space, space_to_depth, filled,
    range, non_zero, drawn;

// layers.cpp
Meaning gemm, einsum, convolution, transposed_convolution, pool, global_pool, batch_norm, instance_norm,
    group_norm, layer_norm, rms_norm, dropout, grid_sample;
Meaning resize;     // resize.cpp
Meaning recurrent;  // recurrent.cpp

// attention.cpp
Meaning attention, packed_attention, multi_head_attention, rotary_embedding;

// fusions.cpp
Meaning fused_convolution, fused_gemm, fused_product, biased_gelu, skip_norm, embedding_norm;

// quantized.cpp
Meaning quantize, dequantize, dynamic_quantize, integer_layer, integer_product_to_float, dynamic_product,
    narrow_product, linear_layer_on_levels, gemm_on_levels, function_on_levels, concatenated_levels;
// For a Mul that scales the result of an integer product or convolution.
std::optional<Value> scaled_integer_layer(Node& node);
// Gives the result the values that its recorded levels stand for.
void hold_as_numbers(Rewriting& rewriting, const Tensor& levels, const Scaling& scaling,
                     const Tensor& opened);

// Shared between them.
Value layer_normalized(Node& node, const Value& input, int64_t axis, const Value& weight, const Value& bias,
                       double eps);
Value rms_normalized(Node& node, const Value& input, int64_t axis, const Value& weight, double eps);
Value hard_sigmoid_of(Node& node, const Value& input, double alpha, double beta);
Value looked_up(Node& node, const Value& table, const Value& indices);
// `spelling` is empty for ATen's own.
Value convolved(Node& node, Node& attributes, Value input, const Value& weight, const Value& bias,
                std::string_view spelling = {});

}  // namespace layerdiff::onnx
