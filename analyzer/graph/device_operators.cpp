// The table of what cuDNN's operators and the fused kernels mean. A program calls them itself if it was
// compiled, traced or optimised for a device.
#include <array>

#include "analyzer/graph/meaning.h"

namespace layerdiff {
namespace {

using namespace meaning;

Calls convolution(const Recorded& it) {
  PortableCall call{"aten::convolution",
                    "",
                    {{"input", it.get({"self"})},
                     it.same("weight"),
                     it.same("bias"),
                     it.same("stride"),
                     it.same("padding"),
                     it.same("dilation"),
                     {"transposed", truth(it.is_named("transpose"))},
                     {"output_padding", it.get({"output_padding"}, list_of({whole(0)}))},
                     it.same("groups")},
                    {it.op.results[0]}};
  if (!is_none(it.get({"allow_tf32"}))) {
    call.name = "aten::_convolution";
    call.arguments.insert(call.arguments.end(), {it.same("benchmark"),
                                                 it.same("deterministic"),
                                                 {"cudnn_enabled", truth(true)},
                                                 it.same("allow_tf32")});
  }
  if (!it.is_named("_relu")) return {call};
  Sequence steps;
  Value sum = steps.add(std::move(call), it.op.results[0]);
  if (it.is_named("_add")) sum = steps.binary("aten::add", sum, it.get({"z"}), it.get({"alpha"}));
  steps.unary("aten::relu", sum);
  steps.returns(it.op.results[0]);
  return steps.calls;
}

Calls batch_norm(const Recorded& it) {
  return {{"aten::batch_norm",
           "",
           {it.same("input"),
            it.same("weight"),
            it.same("bias"),
            it.same("running_mean"),
            it.same("running_var"),
            {"training", it.get({"training"}, truth(it.is_named("with_update")))},
            {"momentum", it.get({"momentum", "exponential_average_factor"})},
            {"eps", it.get({"eps", "epsilon"})},
            {"cudnn_enabled", truth(true)}},
           {it.op.results[0]}}};
}

Calls rms_norm(const Recorded& it) {
  return {{"aten::rms_norm",
           "",
           {it.same("input"), it.same("normalized_shape"), it.same("weight"), it.same("eps")},
           {it.op.results[0]}}};
}

Calls grid_sampler(const Recorded& it) {
  return {{"aten::grid_sampler",
           "",
           {{"input", it.get({"self"})},
            it.same("grid"),
            {"interpolation_mode", whole(0)},
            {"padding_mode", whole(0)},
            {"align_corners", truth(true)}},
           {it.op.results[0]}}};
}

Calls recurrent(const Recorded& it) {
  constexpr std::array kModes{"aten::rnn_relu", "aten::rnn_tanh", "aten::lstm", "aten::gru"};
  const auto mode = static_cast<size_t>(it.get({"mode"}).integer);
  const bool has_cell = mode == 2;
  const ptrdiff_t results = has_cell ? 3 : 2;
  if (mode >= kModes.size() || std::ssize(it.op.results) < results) return {};
  const Value steps = it.get({"batch_sizes"});
  const bool is_packed = !steps.items.empty();
  PortableCall call{kModes[mode],
                    is_packed ? "data" : "input",
                    {{is_packed ? "data" : "input", it.get({"input"})},
                     {"hx", has_cell ? list_of({it.get({"hx"}), it.get({"cx"})}) : it.get({"hx"})},
                     {"params", it.get({"weight"})},
                     // A layer has two matrices, two biases or none, and perhaps a projection.
                     {"has_biases", truth(it.get({"weight_stride0"}).integer >= 4)},
                     it.same("num_layers"),
                     it.same("dropout"),
                     it.same("train"),
                     it.same("bidirectional")},
                    {it.op.results.begin(), it.op.results.begin() + results}};
  if (is_packed) {
    const Value sizes{.kind = ValueKind::kTensor, .tensor = {PortableCall::kListed}, .items = steps.items};
    call.arguments.emplace(call.arguments.begin() + 1, "batch_sizes", sizes);
  } else {
    call.arguments.push_back(it.same("batch_first"));
  }
  return {call};
}

// Equal parts of a matrix's columns.
std::vector<Value> gates_in(Value matrix, int64_t count) {
  Geometry& geometry = matrix.tensor.geometry;
  geometry.shape[1] /= count;
  std::vector<Value> gates;
  for (; std::ssize(gates) < count; geometry.offset += geometry.shape[1] * geometry.strides[1])
    gates.push_back(matrix);
  return gates;
}

// All of a recurrent cell but its two products.
Calls fused_cell(const Recorded& it) {
  const bool is_lstm = it.is_named("lstm");
  Sequence steps;
  const auto with_bias = [&](std::string_view gates, std::string_view bias) {
    return is_none(it.get({bias})) ? it.get({gates})
                                   : steps.binary("aten::add", it.get({gates}), it.get({bias}));
  };
  const Value of_input = with_bias("input_gates", "input_bias"),
              of_state = with_bias("hidden_gates", "hidden_bias");
  if (of_input.tensor.geometry.shape.size() != 2 || of_state.tensor.geometry.shape.size() != 2 ||
      it.op.results.size() < 2)
    return {};
  const auto sum = [&](const Value& a, const Value& b) { return steps.binary("aten::add", a, b); };
  const auto times = [&](const Value& a, const Value& b) { return steps.binary("aten::mul", a, b); };
  const auto sigmoid = [&](const Value& x) { return steps.unary("aten::sigmoid", x); };
  const auto tanh = [&](const Value& x) { return steps.unary("aten::tanh", x); };
  if (is_lstm) {
    const std::vector<Value> gates = gates_in(sum(of_input, of_state), 4);
    const Value admit = sigmoid(gates[0]), kept = times(sigmoid(gates[1]), it.get({"cx"}));
    sum(kept, times(admit, tanh(gates[2])));
    const Value cell = tanh(steps.returns(it.op.results[1]));
    times(sigmoid(gates[3]), cell);
  } else {
    const std::vector<Value> x = gates_in(of_input, 3), h = gates_in(of_state, 3);
    const Value reset = sigmoid(sum(x[0], h[0])), keep = sigmoid(sum(x[1], h[1]));
    const Value proposed = tanh(sum(x[2], times(h[2], reset)));
    sum(times(steps.binary("aten::sub", it.get({"hx"}), proposed), keep), proposed);
  }
  steps.returns(it.op.results[0]);
  return steps.calls;
}

Calls attention(const Recorded& it) {
  for (const char* unsupported :
       {"alibi_slopes", "block_table", "cu_seqlens_q", "cum_seq_q", "q_descale", "seqlen_k", "seqused_k"}) {
    if (!is_none(it.get({unsupported}))) return {};
  }
  for (const char* window : {"window_size", "window_size_left", "window_size_right"}) {
    if (it.get({window}, whole(-1)).integer >= 0) return {};
  }
  std::array tensors{it.get({"query"}), it.get({"key"}), it.get({"value"}), it.op.results[0]};
  const bool has_tokens_first =
      it.is_named("flash_attention_forward") || it.is_named("efficient_attention_forward");
  for (Value& value : tensors) {
    Geometry& geometry = value.tensor.geometry;
    if (geometry.shape.size() != 4) return {};
    if (!has_tokens_first) continue;
    std::swap(geometry.shape[1], geometry.shape[2]);
    std::swap(geometry.strides[1], geometry.strides[2]);
  }
  const Shape &queries = tensors[0].tensor.geometry.shape, &keys = tensors[1].tensor.geometry.shape;
  // The portable mask starts at the first key. Flash attention's on a GPU ends at the last, as does kind 2.
  const int64_t causal_kind = it.get({"is_causal", "custom_mask_type"}).integer;
  const bool ends_at_last_key =
      causal_kind == 2 || (causal_kind == 1 && it.is_named("flash") && !it.is_named("for_cpu"));
  const bool is_shifted = ends_at_last_key && queries[2] != keys[2];
  const Value mask = it.get({"attn_mask", "attn_bias", "bias"});
  if (is_shifted ? queries[2] != 1 : causal_kind != 0 && !is_none(mask)) return {};
  return {{"aten::scaled_dot_product_attention",
           "",
           {{"query", tensors[0]},
            {"key", tensors[1]},
            {"value", tensors[2]},
            {"attn_mask", mask},
            it.same("dropout_p"),
            {"is_causal", truth(causal_kind != 0 && !is_shifted)},
            it.same("scale"),
            {"enable_gqa", truth(queries[1] != keys[1])}},
           {tensors[3]}}};
}

using Meaning = Calls (*)(const Recorded&);

const std::unordered_map<std::string_view, Meaning> kMeanings{
    {"aten::cudnn_convolution", convolution},
    {"aten::cudnn_convolution_add_relu", convolution},
    {"aten::cudnn_convolution_relu", convolution},
    {"aten::cudnn_convolution_transpose", convolution},
    {"aten::_batch_norm_impl_index", batch_norm},
    {"aten::_batch_norm_no_update", batch_norm},
    {"aten::_batch_norm_with_update", batch_norm},
    {"aten::cudnn_batch_norm", batch_norm},
    {"aten::_fused_rms_norm", rms_norm},
    {"aten::cudnn_grid_sampler", grid_sampler},
    {"aten::_cudnn_rnn", recurrent},
    {"aten::_thnn_fused_gru_cell", fused_cell},
    {"aten::_thnn_fused_lstm_cell", fused_cell},
    {"aten::_cudnn_attention_forward", attention},
    {"aten::_efficient_attention_forward", attention},
    {"aten::_flash_attention_forward", attention},
    {"aten::_scaled_dot_product_cudnn_attention", attention},
    {"aten::_scaled_dot_product_efficient_attention", attention},
    {"aten::_scaled_dot_product_flash_attention", attention},
    {"aten::_scaled_dot_product_flash_attention_for_cpu", attention},
};

}  // namespace

std::vector<PortableCall> portable_meaning(const Schema& schema, const Operator& op) {
  const auto known = kMeanings.find(schema.name);
  if (known == kMeanings.end() || op.results.empty() ||
      !std::ranges::all_of(schema.arguments, &SchemaArgument::read))
    return {};
  Calls calls = known->second({schema, op});
  return are_sound(calls, op) ? calls : Calls();
}

}  // namespace layerdiff
