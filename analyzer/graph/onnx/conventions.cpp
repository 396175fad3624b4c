#include "analyzer/graph/onnx/conventions.h"

#include <fmt/format.h>

namespace layerdiff::onnx {

std::optional<ResizeConvention> resize_convention(const Schema& schema, const Operator& op) {
  const auto get = [&](const char* name) {
    const Value* value = find_argument(schema, op, name);
    return value != nullptr ? *value : Value();
  };
  const auto text = [&](const char* name, const char* otherwise) {
    return get(name).text.empty() ? otherwise : get(name).text;
  };
  const auto is_named = [&](const char* part) { return schema.name.find(part) != std::string::npos; };
  ResizeConvention how;
  if (schema.name == "onnx::Resize" || schema.name == "onnx::Upsample") {
    const bool is_old = schema.name == "onnx::Upsample" || schema.overload == "10";
    how = {text("mode", "nearest"),
           text("coordinate_transformation_mode", is_old ? "asymmetric" : "half_pixel"),
           text("nearest_mode", is_old ? "floor" : "round_prefer_floor"),
           get("cubic_coeff_a").kind == ValueKind::kFloat ? get("cubic_coeff_a").real : kTorchCubic,
           get("antialias").integer != 0};
  } else if (!schema.name.starts_with("aten::") || !is_named("upsample")) {
    return std::nullopt;
  } else if (is_named("nearest")) {
    how = {"nearest", is_named("exact") ? "half_pixel" : "asymmetric",
           is_named("exact") ? "round_prefer_ceil" : "floor"};
  } else {
    how = {is_named("cubic") ? "cubic" : "linear",
           get("align_corners").integer != 0 ? "align_corners" : "half_pixel", "",
           is_named("_aa") ? kTorchSmoothCubic : kTorchCubic, is_named("_aa")};
  }
  if (how.mode != "nearest") how.rounding.clear();
  if (how.mode != "cubic") how.cubic_coefficient = 0;
  return how;
}

std::optional<Convention> convention_of(const Schema& schema, const Operator& op) {
  const auto quoted = [](const std::string& word) { return word.empty() ? word : '"' + word + '"'; };
  const auto number = [&](const char* name, double otherwise) {
    const Value* value = find_argument(schema, op, name);
    return value == nullptr ? otherwise : value->real + static_cast<double>(value->integer);
  };
  const auto hard_sigmoid = [](double alpha, double beta) {
    return Convention{"HardSigmoid",
                      {{"alpha", fmt::format("{:.6g}", alpha)}, {"beta", fmt::format("{:.6g}", beta)}}};
  };
  if (const auto how = resize_convention(schema, op)) {
    return Convention{
        "Resize",
        {{"mode", quoted(how->mode)},
         {"coordinate_transformation_mode", quoted(how->coordinates)},
         {"nearest_mode", quoted(how->rounding)},
         {"cubic_coeff_a", how->mode == "cubic" ? fmt::format("{}", how->cubic_coefficient) : ""},
         {"antialias", how->antialias ? "1" : "0"}}};
  }
  if (schema.name == "aten::gru" || schema.name == "onnx::GRU")
    return Convention{
        "GRU",
        {{"linear_before_reset",
          fmt::format("{}", number("linear_before_reset", schema.name == "aten::gru" ? 1 : 0))}}};
  if (schema.name.starts_with("aten::hardsigmoid")) return hard_sigmoid(1.0 / 6, 0.5);
  if (schema.name == "onnx::HardSigmoid") return hard_sigmoid(number("alpha", 0.2), number("beta", 0.5));
  const Value *fused = find_argument(schema, op, "activation"),
              *both = find_argument(schema, op, "activation_params");
  if (fused == nullptr || fused->text != "HardSigmoid") return std::nullopt;
  return both != nullptr && both->items.size() == 2
             ? hard_sigmoid(both->items[0].real, both->items[1].real)
             : hard_sigmoid(number("activation_alpha", 0.2), number("activation_beta", 0.5));
}

std::optional<Value> padding_in_pairs(const Schema& schema, const Operator& op, size_t axes) {
  const Value* padding = find_argument(schema, op, "padding");
  if (padding == nullptr || (padding->items.size() != 1 && padding->items.size() != axes))
    return std::nullopt;
  Value pairs{ValueKind::kList};
  for (size_t axis = axes; axis-- > 0;)
    pairs.items.insert(pairs.items.end(), 2, padding->items[axis % padding->items.size()]);
  return pairs;
}

}  // namespace layerdiff::onnx
