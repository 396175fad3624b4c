// The table of what quantised operators mean.
#include "analyzer/graph/quantized_operators.h"

#include <numeric>

#include "analyzer/graph/meaning.h"

namespace layerdiff {
namespace {

using namespace meaning;

// An ATen operator that takes the quantised one's arguments. "a=b" gives b another name, and "#" is the
// first.
struct Respelling {
  std::string_view names, portable, overload, arguments;
};

constexpr Respelling kRespellings[]{
    {"dequantize dropout quantize_per_channel quantize_per_tensor quantize_per_tensor_dynamic", "clone", "",
     "self=#"},
    {"add add_scalar", "add", "Tensor", "self=qa other=qb|b"},
    {"mul mul_scalar", "mul", "Tensor", "self=qa other=qb|b"},
    {"matmul", "matmul", "", "self=qa other=qb"},
    {"cat", "cat", "", "tensors=# dim"},
    {"batch_norm batch_norm1d batch_norm2d batch_norm3d quantized_batch_norm", "batch_norm", "",
     "input=# weight bias running_mean=mean running_var=var training=false momentum=eps eps "
     "cudnn_enabled=false"},
    {"layer_norm", "layer_norm", "", "input normalized_shape weight bias eps"},
    {"group_norm", "group_norm", "", "input num_groups weight bias eps"},
    {"instance_norm", "instance_norm", "",
     "input weight bias running_mean running_var use_input_stats=true momentum=eps eps cudnn_enabled=false"},
    {"max_pool1d quantized_max_pool1d", "max_pool1d", "",
     "self=# kernel_size stride padding dilation ceil_mode"},
    {"max_pool2d quantized_max_pool2d", "max_pool2d", "",
     "self=# kernel_size stride padding dilation ceil_mode"},
    {"celu", "celu", "", "self alpha"},
    {"clamp", "clamp", "", "self=# min max"},
    {"elu", "elu", "", "self alpha scale input_scale"},
    {"hardswish", "hardswish", "", "self=#"},
    {"leaky_relu", "leaky_relu", "", "self=# negative_slope"},
    {"prelu", "prelu", "", "self=# weight"},
    {"relu6", "hardtanh", "", "self=# min_val=0 max_val=6"},
    {"sigmoid", "sigmoid", "", "self=#"},
    {"softmax", "softmax", "int", "self=# dim"},
    {"threshold", "threshold", "", "self=# threshold value"},
};

constexpr std::string_view kOnPlainTensors =
    "aten::_int_mm aten::_scaled_mm aten::_weight_int4pack_mm_for_cpu aten::_weight_int8pack_mm";

bool is_among(std::string_view name, std::string_view names) {
  return std::ranges::count(split(names, ' '), name) > 0;
}

Value real(double number) { return {.kind = ValueKind::kFloat, .real = number}; }
const Geometry& geometry_of(const Value& value) { return value.tensor.geometry; }
bool has_rank(const Value& value, size_t rank) {
  return value.kind == ValueKind::kTensor && geometry_of(value).shape.size() == rank;
}

Value viewed(Value value, Shape shape, Shape strides = {}, int64_t offset = 0) {
  Geometry& geometry = value.tensor.geometry;
  if (strides.empty()) strides = Geometry::contiguous(geometry.dtype, shape).strides;
  geometry = {geometry.dtype, std::move(shape), std::move(strides), geometry.offset + offset};
  return value;
}

Value like(DType dtype, Shape shape) {
  return {.kind = ValueKind::kTensor, .tensor = {0, Geometry::contiguous(dtype, std::move(shape))}};
}
Value in_floats(const Value& value) { return like(DType::kFloat32, geometry_of(value).shape); }

Value packed_in(const Recorded& it) { return it.get({"W_prepack", "packed_weight", "weight"}); }

bool add_respelled(const Recorded& it, std::string_view name, Sequence& steps) {
  const auto* row = std::ranges::find_if(
      kRespellings, [&](const Respelling& other) { return is_among(name, other.names); });
  if (row == std::end(kRespellings)) return false;
  PortableCall call{"aten::" + std::string(row->portable), std::string(row->overload)};
  for (const std::string_view argument : split(row->arguments, ' ')) {
    const auto names = split(argument, '='), sources = split(names.back(), '|');
    const std::string_view source = sources[0];
    call.arguments.emplace_back(names[0], source == "#"                           ? it.op.arguments[0]
                                          : source == "true" || source == "false" ? truth(source == "true")
                                          : source == "0" || source == "6"
                                              ? whole(source[0] - '0')
                                              : it.get({source, sources.back()}));
  }
  steps.add(std::move(call), it.op.results[0]);
  return true;
}

bool add_linear(const Recorded& it, Sequence& steps) {
  const std::vector<Value> packed = packed_in(it).items;
  if (packed.size() != 2) return false;
  const Value result = steps.add(
      {"aten::linear", "", {{"input", it.op.arguments[0]}, {"weight", packed[0]}, {"bias", packed[1]}}},
      it.op.results[0]);
  if (it.is_named("tanh")) steps.unary("aten::tanh", result);
  if (it.is_named("leaky"))
    steps.add({"aten::leaky_relu", "", {{"self", result}, it.same("negative_slope")}}, result);
  return true;
}

bool add_convolution(const Recorded& it, Sequence& steps) {
  std::vector<Value> packed = packed_in(it).items;
  if (packed.size() != 8) return false;
  // One dimension is packed as the second of two.
  if (const Shape shape = geometry_of(packed[0]).shape; it.is_named("1d") && shape.size() == 4) {
    packed[0] = viewed(packed[0], {shape[0], shape[1], shape[3]});
    for (Value& list : std::span(packed).subspan(2, 4)) {
      if (!list.items.empty()) list.items.erase(list.items.begin());
    }
  }
  const Value result = steps.add({"aten::convolution",
                                  "",
                                  {{"input", it.op.arguments[0]},
                                   {"weight", packed[0]},
                                   {"bias", packed[1]},
                                   {"stride", packed[2]},
                                   {"padding", packed[3]},
                                   {"dilation", packed[5]},
                                   {"transposed", packed[7]},
                                   {"output_padding", packed[4]},
                                   {"groups", packed[6]}}},
                                 it.op.results[0]);
  if (it.is_named("_add")) steps.binary("aten::add", result, it.get({"qaccum"}));
  return true;
}

Calls unrounded_recurrence(const Recorded& it) {
  const bool is_cell = it.is_named("cell");
  const std::string_view name = it.schema.name,
                         kind = name.substr(name.rfind("quantized_") + sizeof "quantized");
  PortableCall call{
      "aten::" + std::string(kind.substr(0, kind.find("_dynamic"))), it.schema.overload, {}, it.op.results};
  for (const SchemaArgument& formal : it.schema.arguments) {
    if (is_among(formal.name, "dtype use_dynamic")) continue;
    Value value = it.get({formal.name});
    if (formal.name == "params") {
      std::vector<Value> tensors;
      for (const Value& layer : value.items) {
        for (size_t part = 0; part < (it.get({"has_biases"}).integer != 0 ? 2 : 1); ++part) {
          for (const Value& product : layer.items) {
            if (product.items.size() == 2) tensors.push_back(product.items[part]);
          }
        }
      }
      value = list_of(std::move(tensors));
    } else if (is_cell && (formal.name.ends_with("_ih") || formal.name.ends_with("_hh"))) {
      // The biases that count are the packed ones.
      const Value packed = it.get({formal.name.ends_with("_ih") ? "w_ih" : "w_hh"});
      if (packed.items.size() != 2) return {};
      value = packed.items[formal.name.starts_with("w_") ? 0 : 1];
    }
    call.arguments.emplace_back(formal.name.starts_with("bias_") ? "b" + formal.name.substr(4) : formal.name,
                                value);
  }
  return {call};
}

// A view of a quantised tensor is recorded as a tensor of its own.
bool add_view(const Recorded& it, std::string_view name, Sequence& steps) {
  Value view = it.op.arguments[0];
  const Geometry whole_tensor = geometry_of(view);
  const auto rank = std::ssize(whole_tensor.shape);
  if (is_among(name, "permute t transpose") && rank > 0) {
    const auto dim = [&](const Value& number) { return (number.integer % rank + rank) % rank; };
    Shape order(rank);
    std::iota(order.begin(), order.end(), 0);
    const std::vector<Value> dims = it.get({"dims"}).items;
    if (std::ssize(dims) == rank) {
      std::ranges::transform(dims, order.begin(), dim);
    } else {
      std::swap(order[dim(it.get({"dim0"}))], order[dim(it.get({"dim1"}, whole(1)))]);
    }
    for (int64_t index = 0; index < rank; ++index) {
      view.tensor.geometry.shape[index] = whole_tensor.shape[order[index]];
      view.tensor.geometry.strides[index] = whole_tensor.strides[order[index]];
    }
  } else if (!is_among(name, "_unsafe_view alias detach squeeze unflatten unsqueeze view")) {
    return false;
  } else {
    view = viewed(view, geometry_of(it.op.results[0]).shape);
  }
  steps.add({"aten::clone", "", {{"self", view}}}, it.op.results[0]);
  return true;
}

// Rows are packed in blocks as wide as four of the processor's vectors. In a whole block, a byte has one
// level of each half. In a last, narrower one it has two neighbours.
Value int4_levels(const Value& packed, int64_t block, Sequence& steps) {
  const int64_t rows = geometry_of(packed).shape[0], inputs = 2 * geometry_of(packed).shape[1];
  const auto unpack = [&](const Value& bytes, const char* join, int64_t count) {
    const Value low =
        steps.add({"aten::bitwise_and", "Scalar", {{"self", bytes}, {"other", whole(15)}}}, bytes);
    const Value high = steps.add(
        {"aten::bitwise_right_shift", "Tensor_Scalar", {{"self", bytes}, {"other", whole(4)}}}, bytes);
    const int64_t outer = geometry_of(bytes).shape[0];
    return viewed(steps.add({join, "", {{"tensors", list_of({low, high})}, {"dim", whole(1)}}},
                            like(DType::kUInt8, {outer, count / outer, inputs})),
                  {count, inputs});
  };
  std::vector<Value> parts;
  const int64_t rest = rows % block, full = rows - rest;
  if (full > 0) {
    parts.push_back(
        unpack(viewed(packed, {full / block, block / 2, inputs}, {inputs * block / 2, 1, block / 2}),
               "aten::cat", full));
  }
  if (rest > 0)
    parts.push_back(
        unpack(viewed(packed, {rest / 2, inputs}, {1, rest / 2}, full * inputs / 2), "aten::stack", rest));
  return steps.add({"aten::cat", "", {{"tensors", list_of(parts)}, {"dim", whole(0)}}},
                   like(DType::kUInt8, {rows, inputs}));
}

std::optional<Value> int4_weight(const Recorded& it, const Settings* settings, Sequence& steps) {
  const Value packed = it.get({"mat2"}), table = it.get({"qScaleAndZeros"});
  const auto is_on = [&](const char* cpu) {
    return settings != nullptr && std::ranges::count(settings->values, Property{"cpu", cpu}) > 0;
  };
  const int64_t block = is_on("AVX512") ? 64 : is_on("AVX2") ? 32 : 0, group = it.get({"qGroupSize"}).integer;
  if (block == 0 || group <= 0 || !has_rank(packed, 2) || !has_rank(table, 3)) return std::nullopt;
  const int64_t rows = geometry_of(packed).shape[0], inputs = 2 * geometry_of(packed).shape[1];
  if (rows == 0 || rows % 2 != 0 || inputs % group != 0 ||
      geometry_of(table).shape != Shape{inputs / group, rows, 2})
    return std::nullopt;
  const Value levels = viewed(int4_levels(packed, block, steps), {rows, inputs / group, group});
  const auto of_group = [&](int64_t item) {
    return viewed(table, {rows, inputs / group, 1}, {2, 2 * rows, 1}, item);
  };
  const Value centred =
      steps.add({"aten::sub", "Tensor", {{"self", levels}, {"other", real(8)}}}, in_floats(levels));
  return viewed(steps.binary("aten::add", steps.binary("aten::mul", centred, of_group(0)), of_group(1)),
                {rows, inputs});
}

bool add_product_of_levels(const Recorded& it, const Settings* settings, Sequence& steps) {
  const auto scaled = [&](const Value& levels, const Value& scales) {
    return steps.add({"aten::mul", "Tensor", {{"self", levels}, {"other", scales}}}, in_floats(levels));
  };
  const Value &input = it.op.arguments[0], &result = it.op.results[0], matrix = it.get({"mat2"});
  std::optional<Value> weight;
  if (it.is_named("int4")) {
    weight = int4_weight(it, settings, steps);
  } else if (const Value scales = it.get({"scales"}); has_rank(scales, 1)) {
    weight = scaled(matrix, viewed(scales, {geometry_of(scales).shape[0], 1}));
  } else if (it.is_named("int_mm")) {
    steps.add({"aten::mm", "", {{"self", input}, {"mat2", matrix}}}, result);
    return true;
  } else if (has_rank(matrix, 2) && is_none(it.get({"scale_result"}))) {
    const Value left = scaled(input, it.get({"scale_a"})), right = scaled(matrix, it.get({"scale_b"}));
    const Value product = steps.add({"aten::mm", "", {{"self", left}, {"mat2", right}}}, result);
    if (!is_none(it.get({"bias"}))) steps.binary("aten::add", product, it.get({"bias"}));
    return true;
  }
  if (weight) steps.add({"aten::linear", "", {{"input", input}, {"weight", *weight}, {"bias", {}}}}, result);
  return weight.has_value();
}

bool add_conversion_of_levels(const Recorded& it, const Quantization* held, Sequence& steps) {
  const Value& input = it.op.arguments[0];
  if (it.schema.name == "aten::_make_per_tensor_quantized_tensor") {
    const Value zero_point = real(static_cast<double>(it.get({"zero_point"}).integer));
    const Value centred =
        steps.add({"aten::sub", "Tensor", {{"self", input}, {"other", zero_point}}}, in_floats(input));
    steps.binary("aten::mul", centred, it.get({"scale"}));
    return true;
  }
  if (it.schema.name != "aten::int_repr" || held == nullptr || held->axis >= 0) return false;
  steps.binary("aten::add", steps.binary("aten::div", input, real(held->scales[0])),
               real(held->zero_points[0]));
  return true;
}

bool has_opaque_part(const Value& value) {
  return value.kind == ValueKind::kOpaque || std::ranges::any_of(value.items, has_opaque_part);
}

// A damaged trace may give any shapes.
bool stay_inside(const Calls& calls, const ProcessTrace& trace) {
  bool fits = true;
  for (const PortableCall& call : calls) {
    for (const auto& argument : call.arguments) {
      for_each_tensor(argument.second, [&](const Tensor& tensor) {
        if (tensor.snapshot < trace.snapshots.size())
          fits &= tensor.geometry.fits(trace.snapshots[tensor.snapshot].bytes);
      });
    }
  }
  return fits;
}

}  // namespace

bool may_have_unrounded_meaning(const ProcessTrace& trace) {
  return !trace.quantized.empty() || std::ranges::any_of(trace.schemas, [](const Schema& schema) {
    return schema.name.starts_with("quantized::") || is_among(schema.name, kOnPlainTensors);
  });
}

UnroundedMeaning unrounded_meaning(const ProcessTrace& trace, const Operator& op, const Settings* settings) {
  const Schema& schema = trace.schemas[op.schema];
  if (op.threw || op.arguments.empty() || op.results.empty() || op.written.empty() ||
      std::ranges::any_of(op.arguments, has_opaque_part) ||
      std::ranges::any_of(schema.arguments, &SchemaArgument::written))
    return {};
  const Recorded it{schema, op};
  const bool is_own = schema.name.starts_with("quantized::");
  const auto held = trace.quantized.find(op.arguments[0].tensor.snapshot);
  const bool gives_quantized = trace.quantized.contains(op.written[0].snapshot);
  std::string_view name = schema.name;
  name.remove_prefix(std::min(name.size(), name.rfind(':') + 1));
  const bool has_relu = is_own && it.is_named("_relu") && !it.is_named("leaky") && !it.is_named("rnn");
  if (has_relu && name.ends_with("_relu")) name.remove_suffix(sizeof "relu");

  UnroundedMeaning found;
  Sequence steps;
  bool is_known = false;
  if (is_among(schema.name, kOnPlainTensors)) {
    is_known = add_product_of_levels(it, settings, steps);
  } else if (is_own ? name.ends_with("cell_dynamic") : is_among(name, "quantized_gru quantized_lstm")) {
    found = {it.is_named("quantized_") ? unrounded_recurrence(it) : Calls(), true};
  } else if (is_own && (name.starts_with("linear") || name.starts_with("conv")) && !it.is_named("pack")) {
    is_known = name[0] == 'l' ? add_linear(it, steps) : add_convolution(it, steps);
    found.rounds_input = !gives_quantized && !it.is_named("fp16");
  } else if (is_own && is_among(name, "embedding_4bit embedding_byte") && !packed_in(it).items.empty()) {
    steps.add({"aten::embedding", "", {{"weight", packed_in(it).items[0]}, it.same("indices")}},
              op.results[0]);
    is_known = true;
  } else if (gives_quantized || held != trace.quantized.end()) {
    // ATen's own add, mul and the like need no other spelling.
    const bool is_respelled = is_own || it.is_named("quantize");
    is_known = is_respelled ? add_respelled(it, name, steps)
                            : add_conversion_of_levels(
                                  it, held != trace.quantized.end() ? &held->second : nullptr, steps) ||
                                  add_view(it, name, steps);
    found.gives_levels = name == "int_repr";
  }
  if (is_known) {
    if (has_relu) steps.unary("aten::relu", Value(steps.calls.back().results[0]));
    steps.returns(op.results[0]);
    found.calls = std::move(steps.calls);
  }
  return are_sound(found.calls, op) && stay_inside(found.calls, trace) ? found : UnroundedMeaning();
}

bool is_given_scale(const Schema& schema) {
  return std::ranges::any_of(schema.arguments, [](const SchemaArgument& argument) {
    return is_among(argument.name, "output_zero_point zero_point zero_points Y_zero_point_i");
  });
}

std::optional<QuantizerArguments> quantizer_arguments(const Schema& schema, const Operator& op) {
  const std::string& name = schema.name;
  const bool is_both = name.find("fake_quant") != std::string::npos,
             rounds = is_both || name.starts_with("quantized_decomposed::quantize_");
  if (!rounds && !name.starts_with("quantized_decomposed::dequantize_")) return std::nullopt;
  const Recorded it{schema, op};
  // Training's fused operator has a switch for it, in a tensor.
  if (op.arguments.empty() || op.arguments[0].kind != ValueKind::kTensor ||
      !is_none(it.get({"fake_quant_on"})))
    return std::nullopt;
  const Value axis = it.get({"axis"});
  return QuantizerArguments{rounds,
                            is_both || !rounds,
                            it.get({"scale", "scales"}),
                            it.get({"zero_point", "zero_points"}, whole(0)),
                            it.get({"quant_min"}),
                            it.get({"quant_max"}),
                            is_none(axis) ? std::nullopt : std::optional(axis.integer)};
}

Schema copy_schema() { return {"aten::clone", "", {{"self", true, false}}}; }

}  // namespace layerdiff
