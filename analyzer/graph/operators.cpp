// The operator table. A list of names has spaces between them, and a name may start or end with *.
#include "analyzer/graph/operators.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "common/collectives.h"

namespace layerdiff {
namespace {

struct OperatorRow {
  std::string_view family;  // empty if each of the names is a family of its own
  std::string_view names;   // as base_name() gives them
  Op traits{};
};

// The first row that has an operator's name holds. An operator with no row is a family of its own.
constexpr OperatorRow kOperators[]{
    {"product", "addmm addmv baddbmm bmm linear matmul mm mv",
     Op::kProduct | Op::kTf32Product | Op::kOnTokens},
    {"", "outer", Op::kOuterProduct},
    {"", "einsum", Op::kEinsum | Op::kTf32Product},
    {"", "tensordot", Op::kTf32Product},
    {"", "lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell", Op::kRecurrent | Op::kTf32Product},
    {"", "lstm gru rnn_tanh rnn_relu", Op::kRecurrent | Op::kTf32Convolution},
    {"", "convert* foreach_*"},
    {"convolution", "conv* *_convolution *_convolution_*relu",
     Op::kConvolution | Op::kTf32Convolution | Op::kSpatial | Op::kOnImages},
    {"batch_norm", "*batch_norm*", Op::kNorm | Op::kBatchNorm | Op::kSpatial | Op::kOnImages},
    {"layer_norm", "*layer_norm*", Op::kNorm | Op::kOnTokens},
    {"group_norm", "*group_norm*", Op::kNorm | Op::kOnImages},
    {"dropout", "*dropout*", Op::kDropout},
    {"scaled_dot_product", "*scaled_dot_product*", Op::kAttention | Op::kTf32Product},
    {"", "native_multi_head_attention transformer_encoder_layer_fwd", Op::kComposite | Op::kTf32Product},
    {"upsample", "*upsample*", Op::kHasModes | Op::kSpatial | Op::kOnImages},
    {"pad", "pad constant_pad_nd reflection_pad* replication_pad*", Op::kHasModes | Op::kPads},
    {"adaptive_max_pool", "*adaptive_max_pool*", Op::kOnImages},
    {"adaptive_avg_pool", "*adaptive_avg_pool*", Op::kOnImages},
    {"max_pool", "*max_pool*", Op::kSpatial | Op::kOnImages},
    {"avg_pool", "*avg_pool*", Op::kSpatial | Op::kOnImages},
    {"", "*pool", Op::kOnImages},
    {"", "instance_norm", Op::kNorm | Op::kOnImages},
    {"", "rms_norm", Op::kNorm | Op::kOnTokens},
    {"", "*norm", Op::kNorm},
    {"softmax", "softmax safe_softmax", Op::kSoftmax | Op::kSquashes},
    {"", "exp log_softmax sigmoid tanh", Op::kSquashes},
    {"", "cos polar sin", Op::kTurns},
    {"clamp", "clamp clip", Op::kClamps},
    {"", "hardtanh relu relu6", Op::kRectifies},
    {"", "round", Op::kDiscontinuous | Op::kRounds},
    {"", "stft", Op::kFrames},

    {"", "add", Op::kAdd | Op::kCommutes},
    {"sub", "sub subtract", Op::kSubtract},
    {"mul", "mul multiply", Op::kMultiply | Op::kCommutes},
    {"div", "div divide true_divide", Op::kDivide},
    {"bitwise_and", "and bitwise_and", Op::kCommutes},
    {"bitwise_or", "or bitwise_or", Op::kCommutes},
    {"", "maximum minimum", Op::kCommutes},

    {"", "embedding", Op::kLookup | Op::kEmbedding | Op::kOnTokens},
    {"", "index index_select", Op::kLookup | Op::kRearranges | Op::kTakesRows},
    {"", "gather", Op::kLookup | Op::kTakesRows},
    {"", "take take_along_dim", Op::kTakesRows},
    {"", "masked_select", Op::kNeedsMask | Op::kTakesRows},
    {"", "is_nonzero item local_scalar_dense", Op::kGivesNumber},
    {"index_put", "index_put index_put_impl"},
    {"", "masked*", Op::kNeedsMask},
    {"cat", "cat concat concatenate", Op::kRearranges | Op::kJoins},
    {"", "stack", Op::kRearranges | Op::kJoins},
    {"", "hstack repeat repeat_interleave vstack", Op::kRearranges},
    {"",
     "clone contiguous copy flatten lift_fresh_copy pin_memory ravel reshape reshape_as resolve_conj "
     "resolve_neg to to_copy to_dense type_as",
     Op::kCopies},
    {"", "to_mkldnn", Op::kCopies | Op::kSkippedInReplay},
    {"", "cudnn_init_dropout_state cudnn_rnn_flatten_weight empty* new_empty* set", Op::kUninitialised},
    {"", "arange", Op::kCounts},

    {"", "max min sort topk", Op::kSelects | Op::kRanks},
    {"", "median", Op::kSelects},
    {"", "argmax argmin argsort", Op::kDiscontinuous | Op::kRanks},
    {"",
     "bucketize ceil eq fake_quantize* floor floor_divide fmod frac ge gt heaviside "
     "kthvalue le lt ne *nms* nonzero remainder searchsorted sgn sign trunc unique*",
     Op::kDiscontinuous},
    {"",
     "bernoulli binomial cauchy exponential geometric log_normal multinomial normal poisson rand* "
     "standard_gamma uniform",
     Op::kRandom},
    {"", "*rrelu*", Op::kRandomInTraining},
    {"", "fused_adagrad fused_adam fused_adamw fused_sgd", Op::kFusedUpdate | Op::kKeepsDTypes},
    {"", "amp_*", Op::kKeepsDTypes},
};

// Public ATen operators are pure, but for these.
constexpr std::string_view kImpure =
    "from_file pin_memory record_stream resize_ save set_ set_data *as_strided* *backward* *gradients* "
    "*sparse* *unsafe*";
// Internal ones may skip their checks, so only these are replayed.
constexpr std::string_view kPureInternals =
    "_adaptive_avg_pool* _addmm_activation _amp_* _convolution _convolution_mode _fft_* _foreach_* "
    "_log_softmax "
    "_native_batch_norm_legit* _native_multi_head_attention _pack_padded_sequence _pad_packed_sequence "
    "_safe_softmax _softmax _to_copy _transformer_encoder_layer_fwd _unique* _upsample_* _weight_norm";

struct ArgumentRow {
  std::string_view names;
  Arg roles{};
  std::string_view operators = "*";  // by their full names
};

// Here too the first row holds.
constexpr ArgumentRow kArguments[]{
    {"weight", Arg::kLearned | Arg::kWeight},
    {"bias", Arg::kLearned | Arg::kBias},
    {"running_mean", Arg::kLearned | Arg::kMean},
    {"running_var", Arg::kLearned | Arg::kVariance},
    {"params w_ih w_hh b_ih b_hh", Arg::kLearned},
    {"ffn_weight_2", Arg::kLastWeight, "aten::_transformer_encoder_layer_fwd"},
    {"proj_weight", Arg::kLastWeight, "aten::_native_multi_head_attention"},
    {"self", Arg::kSelf | Arg::kBias, "aten::addmm aten::addmv"},
    {"self", Arg::kSelf},
    {"other", Arg::kOther | Arg::kMatrix | Arg::kRightFactor},
    {"mat2", Arg::kMatrix | Arg::kRightFactor},
    {"mat", Arg::kMatrix},
    {"*mask*", Arg::kMask},
    {"eps", Arg::kEpsilon},
    {"scale", Arg::kScale},
    {"is_causal", Arg::kIsCausal},
    {"dim", Arg::kDimension},
    {"dilation kernel_size output_padding padding stride", Arg::kPerDimension},
    {"train", Arg::kTrain | Arg::kNeverGuessed},
    {"p dropout", Arg::kRate},
    {"dropout_p", Arg::kAttentionDropout | Arg::kNeverGuessed},
    {"training", Arg::kUsesBatch | Arg::kNeverGuessed},
    {"use_input_stats", Arg::kUsesBatch},
    {"enable_gqa keepdim", Arg::kNeverGuessed},
    {"dtype *_dtype", Arg::kDType},
    {"device", Arg::kDevice | Arg::kInert},
    {"layout", Arg::kLayout | Arg::kInert},
    {"pin_memory", Arg::kPinned | Arg::kInert},
    {"allow_tf32", Arg::kAllowsTf32 | Arg::kInert},
    {"cudnn_enabled", Arg::kUsesCudnn | Arg::kInert},
    {"drift", Arg::kDrift | Arg::kInert, "aten::clone"},
    {"state_steps", Arg::kStepCounts},
    {"momentum", Arg::kMomentum | Arg::kInert},
    {"benchmark copy cudnn_enable deterministic memory_format non_blocking padding_idx "
     "scale_grad_by_freq sparse",
     Arg::kInert},
};

// Something about arguments, for the operators with these base names.
struct TextRow {
  std::string_view names, text;
  std::string_view operators = "*";
};

constexpr TextRow kCommonNames[]{
    {"self", "bias", "addmm addmv baddbmm"},
    {"self mat mat1 batch1", "input"},
    {"mat2 batch2 vec", "other"},
    {"unbiased", "correction"},
    {"padding", "pad", "reflection_pad* replication_pad*"},
};

constexpr TextRow kWords[]{
    {"approximate", "none tanh"},
    {"interpolation_mode", "bilinear nearest bicubic"},
    {"layout", "strided sparse_coo sparse_csr mkldnn sparse_csc sparse_bsr sparse_bsc jagged"},
    {"memory_format", "contiguous_format preserve_format channels_last channels_last_3d"},
    {"mode", "sum mean max", "embedding_bag*"},
    {"mode pad_mode", "reflect replicate circular constant", "pad pad_enum stft"},
    {"normalization", "none by_root_n by_n"},
    {"padding_mode", "zeros border reflection"},
    {"reduction", "none mean sum"},
    {"rounding_mode", "trunc floor"},
};

// Each names one argument.
constexpr TextRow kDefaults[]{
    {"alpha", "1", "add addmm addmv baddbmm bmm linear matmul mm mv sub subtract"},
    {"beta", "1", "addmm addmv baddbmm bmm linear matmul mm mv"},
    {"correction", "1", "std std_mean var var_mean"},
    {"transposed", "true", "conv_transpose*"},
    {"value", "0", "pad"},
    {"start", "0", "arange"},
    {"step", "1", "arange"},
    {"mode", "constant", "constant_pad_nd"},
    {"mode", "reflect", "reflection_pad*"},
    {"mode", "replicate", "replication_pad*"},
    {"mode", "nearest-exact", "upsample_nearest_exact*"},
    {"mode", "nearest", "upsample_nearest*"},
    {"mode", "linear", "upsample_linear*"},
    {"mode", "bilinear", "upsample_bilinear*"},
    {"mode", "trilinear", "upsample_trilinear*"},
    {"mode", "bicubic", "upsample_bicubic*"},
    {"antialias", "true", "*_aa"},
};

constexpr std::string_view kAten = "aten::";

bool is_listed(std::string_view name, std::string_view names) {
  return std::ranges::any_of(split(names, ' '), [&](std::string_view pattern) {
    const std::string_view core = trimmed(pattern, "*");
    if (!pattern.starts_with('*')) return pattern.ends_with('*') ? name.starts_with(core) : name == core;
    return pattern.ends_with('*') ? name.find(core) != std::string_view::npos : name.ends_with(core);
  });
}

// ATen's lose their namespace, and the underscores that mark internal and in-place variants.
std::string_view base_name(std::string_view name) {
  return name.starts_with(kAten) ? trimmed(name.substr(kAten.size()), "_") : name;
}

bool is_replayable(const Schema& schema) {
  const std::string name = short_name(schema);
  const bool is_internal = name.starts_with('_') && !name.starts_with("__");
  return name != schema.name && (is_internal ? is_listed(name, kPureInternals) : !is_listed(name, kImpure));
}

// Empty if no row has it.
std::string_view text_for(std::span<const TextRow> rows, const Schema& schema, size_t argument) {
  const auto row = std::ranges::find_if(rows, [&](const TextRow& other) {
    return is_listed(schema.arguments[argument].name, other.names) &&
           is_listed(base_name(schema.name), other.operators);
  });
  return row == rows.end() ? "" : row->text;
}

Value parsed(std::string_view text) {
  if (text == "true") return {ValueKind::kBool, 1};
  if (text.size() == 1) return {ValueKind::kInt, text[0] - '0'};
  return {.kind = ValueKind::kString, .text = std::string(text)};
}

// Of a convolution that is given a word. Empty if "same" pads one side more than the other.
std::optional<Value> padding_in_numbers(const Schema& schema, const Operator& op, Value kernel) {
  const Value *word = find_argument(schema, op, "padding"), *dilation = find_argument(schema, op, "dilation");
  if (word == nullptr || word->kind != ValueKind::kString || dilation == nullptr || dilation->items.empty())
    return std::nullopt;
  for (size_t dim = 0; dim < kernel.items.size(); ++dim) {
    int64_t& size = kernel.items[dim].integer;
    size = word->text == "same"
               ? (size - 1) * dilation->items[std::min(dim, dilation->items.size() - 1)].integer
               : 0;
    if (size % 2 != 0) return std::nullopt;
    size /= 2;
  }
  return kernel;
}

bool is_positive(const Value* value) { return value != nullptr && (value->integer > 0 || value->real > 0); }

}  // namespace

std::vector<Stage> stages_of(const Schema& schema, const Operator& op) {
  if (base_name(schema.name) != "transformer_encoder_layer_fwd") return {};
  const bool norm_first = is_positive(find_argument(schema, op, "norm_first"));
  const std::string in = norm_first ? "y" : "src";
  const auto norm = [&](const std::string& weight, const std::string& bias) {
    return Stage{in, "aten::layer_norm", "", {"src", "[embed_dim]", weight, bias, "eps"}, weight};
  };
  std::vector<Stage> stages{
      {"y",
       "aten::_native_multi_head_attention",
       "",
       {in, in, in, "embed_dim", "num_heads", "qkv_weight", "qkv_bias", "proj_weight", "proj_bias", "mask",
        "false", "true", "mask_type"},
       "qkv_weight"},
      {"src", "aten::add", "Tensor", {"src", "y"}},
      {"y", "aten::linear", "", {in, "ffn_weight_1", "ffn_bias_1"}, "ffn_weight_1"},
      {"y", is_positive(find_argument(schema, op, "use_gelu")) ? "aten::gelu" : "aten::relu", "", {"y"}},
      {"y", "aten::linear", "", {"y", "ffn_weight_2", "ffn_bias_2"}, "ffn_weight_2"},
      {"src", "aten::add", "Tensor", {"src", "y"}}};
  stages.insert(stages.begin() + (norm_first ? 2 : 6), norm("norm_weight_2", "norm_bias_2"));
  stages.insert(stages.begin() + (norm_first ? 0 : 2), norm("norm_weight_1", "norm_bias_1"));
  return stages;
}

OperatorKind kind_of(const Schema& schema) {
  const std::string_view name = base_name(schema.name);
  const auto* found =
      std::ranges::find_if(kOperators, [&](const auto& row) { return is_listed(name, row.names); });
  const OperatorRow row = found != std::end(kOperators) ? *found : OperatorRow();
  OperatorKind kind{std::string(row.family.empty() ? name : row.family),
                    row.traits | (is_collective(schema.name) ? Op::kCollective : Op::kNothing) |
                        (is_replayable(schema) ? Op::kReplayable : Op::kNothing)};
  for (const SchemaArgument& argument : schema.arguments) {
    const auto* known = std::ranges::find_if(kArguments, [&](const ArgumentRow& other) {
      return is_listed(argument.name, other.names) && is_listed(schema.name, other.operators);
    });
    kind.roles.push_back(known != std::end(kArguments) ? known->roles : Arg::kNothing);
  }
  return kind;
}

std::string short_name(const Schema& schema) {
  return schema.name.substr(schema.name.starts_with(kAten) ? kAten.size() : 0);
}

std::string_view common_name(const Schema& schema, size_t argument) {
  const std::string_view name = text_for(kCommonNames, schema, argument);
  return name.empty() ? schema.arguments[argument].name : name;
}

std::vector<std::string_view> words_for(const Schema& schema, size_t argument) {
  // A custom operator may number its own in any way.
  const std::string_view words = schema.name.starts_with(kAten) ? text_for(kWords, schema, argument) : "";
  return words.empty() ? std::vector<std::string_view>() : split(words, ' ');
}

std::vector<std::pair<std::string, Value>> defaults_of(const Schema& schema, const Operator& op) {
  const std::string_view name = base_name(schema.name);
  std::vector<std::pair<std::string, Value>> defaults;
  for (const TextRow& row : kDefaults) {
    if (is_listed(name, row.operators) && (defaults.empty() || defaults.back().first != row.names))
      defaults.emplace_back(row.names, parsed(row.text));
  }
  if (const Value* kernel = find_argument(schema, op, "kernel_size"); kernel && is_listed(name, "*pool*"))
    defaults.emplace_back("stride", *kernel);
  if (const Value* size = name == "stft" ? find_argument(schema, op, "n_fft") : nullptr) {
    defaults.emplace_back("win_length", *size);
    defaults.emplace_back("hop_length", Value{ValueKind::kInt, size->integer / 4});
    defaults.emplace_back("onesided",
                          Value{ValueKind::kBool, is_complex(op.arguments[0].tensor.geometry.dtype) ? 0 : 1});
  }
  const Value* query = is_listed(name, "*scaled_dot_product*") ? find_argument(schema, op, "query") : nullptr;
  if (query != nullptr && !query->tensor.geometry.shape.empty()) {
    const auto width = static_cast<double>(query->tensor.geometry.shape.back());
    defaults.emplace_back("scale", Value{.kind = ValueKind::kFloat, .real = 1 / std::sqrt(width)});
  }
  const Value* weight =
      is_listed(name, "conv* *_convolution") ? find_argument(schema, op, "weight") : nullptr;
  if (weight != nullptr) {
    Value& kernel = defaults.emplace_back("kernel_size", Value{ValueKind::kList}).second;
    for (const int64_t size : weight->tensor.geometry.shape | std::views::drop(2))
      kernel.items.push_back({ValueKind::kInt, size});
    if (const auto padding = padding_in_numbers(schema, op, Value(kernel)))
      defaults.emplace_back("padding", *padding);
  }
  return defaults;
}

std::optional<MaskedSpelling> with_dropout_mask(const Schema& schema) {
  constexpr MaskedSpelling kMath{"aten::_scaled_dot_product_attention_math", 6};
  const bool has_one =
      base_name(schema.name) == "scaled_dot_product_attention" && schema.arguments.size() >= kMath.position;
  return has_one ? std::optional(kMath) : std::nullopt;
}

const Value* find_argument(const Schema& schema, const Operator& op, std::string_view name) {
  const auto found = std::ranges::find(schema.arguments, name, &SchemaArgument::name);
  return found == schema.arguments.end() ? nullptr : &op.arguments[found - schema.arguments.begin()];
}

const Value* OperatorKind::argument(const Operator& op, Arg any) const {
  for (size_t index = 0; index < roles.size(); ++index) {
    if (has_role(index, any)) return &op.arguments[index];
  }
  return nullptr;
}

bool OperatorKind::is_in_training_mode(const Operator& op) const {
  if (is_positive(argument(op, Arg::kAttentionDropout))) return true;
  if (is_positive(argument(op, Arg::kTrain))) return is_positive(argument(op, Arg::kRate));
  // A norm that keeps no statistics uses the batch's in either mode.
  const Value* statistics = argument(op, Arg::kMean);
  return is_positive(argument(op, Arg::kUsesBatch)) &&
         (statistics == nullptr ? is(Op::kRandomInTraining) : statistics->kind == ValueKind::kTensor);
}

bool OperatorKind::is_random(const Operator& op) const {
  return is_in_training_mode(op) ? !is(Op::kNorm) : is(Op::kRandom);
}

}  // namespace layerdiff
