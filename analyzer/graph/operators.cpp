#include "analyzer/graph/operators.h"

#include <algorithm>
#include <map>

#include "common/collectives.h"

namespace layerdiff {
namespace {

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// Without the namespace, or the underscores that mark internal and in-place variants.
std::string_view base_name(std::string_view name) {
  if (!name.starts_with("aten::")) return name;
  name.remove_prefix(std::min(name.size(), name.find_first_not_of('_', 6)));
  return name.substr(0, name.find_last_not_of('_') + 1);
}

std::string family_of(std::string_view name) {
  static const std::map<std::string_view, std::string_view> kSpellings{{"addmm", "product"},
                                                                       {"baddbmm", "product"},
                                                                       {"bmm", "product"},
                                                                       {"linear", "product"},
                                                                       {"matmul", "product"},
                                                                       {"mm", "product"},
                                                                       {"mv", "product"},
                                                                       {"addmv", "product"},
                                                                       {"concat", "cat"},
                                                                       {"concatenate", "cat"},
                                                                       {"clip", "clamp"},
                                                                       {"divide", "div"},
                                                                       {"true_divide", "div"},
                                                                       {"multiply", "mul"},
                                                                       {"subtract", "sub"},
                                                                       {"safe_softmax", "softmax"},
                                                                       {"and", "bitwise_and"},
                                                                       {"or", "bitwise_or"},
                                                                       {"index_put_impl", "index_put"},
                                                                       {"constant_pad_nd", "pad"}};
  if (const auto found = kSpellings.find(name); found != kSpellings.end()) return std::string(found->second);
  if (name.starts_with("conv") && !name.starts_with("convert")) return "convolution";
  if (name.ends_with("_convolution")) return "convolution";
  for (const std::string_view family :
       {"batch_norm", "layer_norm", "group_norm", "dropout", "scaled_dot_product", "upsample",
        "adaptive_max_pool", "adaptive_avg_pool", "max_pool", "avg_pool"}) {
    if (contains(name, family)) return std::string(family);
  }
  if (name.starts_with("reflection_pad") || name.starts_with("replication_pad")) return "pad";
  return std::string(name);
}

// Public ATen operators are pure, with few exceptions. Internal ones may skip their checks, so each is
// listed.
bool is_replayable(std::string_view qualified) {
  if (!qualified.starts_with("aten::")) return false;
  const std::string_view name = qualified.substr(6);
  if (!name.starts_with('_') || name.starts_with("__")) {
    return !is_one_of(name,
                      {"from_file", "save", "record_stream", "set_", "set_data", "resize_", "pin_memory"}) &&
           !contains(name, "backward") && !contains(name, "sparse") && !contains(name, "unsafe") &&
           !contains(name, "as_strided") && !contains(name, "gradients");
  }
  return name.starts_with("_upsample_") || name.starts_with("_adaptive_avg_pool") ||
         name.starts_with("_fft_") || name.starts_with("_native_batch_norm_legit") ||
         name.starts_with("_unique") ||
         is_one_of(name, {"_addmm_activation", "_convolution", "_convolution_mode", "_log_softmax",
                          "_native_multi_head_attention", "_pack_padded_sequence", "_pad_packed_sequence",
                          "_safe_softmax", "_softmax", "_to_copy", "_transformer_encoder_layer_fwd",
                          "_weight_norm"});
}

bool is_positive(const Value* value) { return value != nullptr && (value->integer > 0 || value->real > 0); }

}  // namespace

OperatorKind kind_of(const Schema& schema) {
  const std::string_view name = base_name(schema.name);
  OperatorKind kind{family_of(name)};
  kind.copies = is_one_of(name, {"clone", "contiguous", "copy", "flatten", "lift_fresh_copy", "pin_memory",
                                 "ravel", "reshape", "reshape_as", "resolve_conj", "resolve_neg", "to",
                                 "to_copy", "to_dense", "to_mkldnn", "type_as"});
  kind.commutes = is_one_of(kind.family, {"add", "mul", "maximum", "minimum", "bitwise_and", "bitwise_or"});
  kind.discontinuous =
      contains(name, "nms") || name.starts_with("unique") || name.starts_with("fake_quantize") ||
      is_one_of(name, {"argmax",    "argmin",       "argsort",      "bucketize", "ceil", "eq",
                       "floor",     "floor_divide", "fmod",         "frac",      "ge",   "gt",
                       "heaviside", "kthvalue",     "le",           "lt",        "ne",   "nonzero",
                       "remainder", "round",        "searchsorted", "sgn",       "sign", "trunc"});
  kind.uninitialised = name == "set" || name.starts_with("empty") || name.starts_with("new_empty");
  kind.collective = is_collective(schema.name);
  kind.replayable = is_replayable(schema.name);
  return kind;
}

const Value* find_argument(const Schema& schema, const Operator& op, std::string_view name) {
  const auto found = std::ranges::find(schema.arguments, name, &SchemaArgument::name);
  return found == schema.arguments.end() ? nullptr : &op.arguments[found - schema.arguments.begin()];
}

bool is_in_training_mode(const Schema& schema, const Operator& op) {
  const auto argument = [&](std::string_view name) { return find_argument(schema, op, name); };
  if (is_positive(argument("dropout_p"))) return true;
  if (is_positive(argument("train"))) return is_positive(argument("p")) || is_positive(argument("dropout"));
  // A norm that keeps no statistics uses the batch's in either mode.
  const Value* statistics = argument("running_mean");
  return (is_positive(argument("training")) || is_positive(argument("use_input_stats"))) &&
         (statistics == nullptr ? contains(schema.name, "rrelu") : statistics->kind == ValueKind::kTensor);
}

bool is_random(const Schema& schema, const Operator& op) {
  const std::string_view name = base_name(schema.name);
  if (is_in_training_mode(schema, op)) return !contains(name, "norm");
  return name.starts_with("rand") ||
         is_one_of(name, {"bernoulli", "binomial", "cauchy", "exponential", "geometric", "log_normal",
                          "multinomial", "normal", "poisson", "standard_gamma", "uniform"});
}

bool is_weight_argument(std::string_view name) {
  return is_one_of(
      name, {"weight", "bias", "running_mean", "running_var", "params", "w_ih", "w_hh", "b_ih", "b_hh"});
}

bool is_inert_argument(std::string_view name) {
  return is_one_of(name, {"allow_tf32", "benchmark", "copy", "cudnn_enable", "cudnn_enabled", "deterministic",
                          "device", "layout", "memory_format", "momentum", "non_blocking", "padding_idx",
                          "pin_memory", "scale_grad_by_freq", "sparse"});
}

}  // namespace layerdiff
