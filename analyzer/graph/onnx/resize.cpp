#include <cmath>

#include "analyzer/graph/onnx/conventions.h"
#include "analyzer/graph/onnx/meanings.h"

namespace layerdiff::onnx {
namespace {

struct Axis {
  int64_t from = 0, to = 0;
  double scale = 1;
};

double source_of(int64_t place, const Axis& axis, const std::string& coordinates) {
  const auto at = static_cast<double>(place), from = static_cast<double>(axis.from),
             to = static_cast<double>(axis.to);
  if (coordinates == "asymmetric") return at / axis.scale;
  if (coordinates == "align_corners") return axis.to > 1 ? at * (from - 1) / (to - 1) : 0;
  if (coordinates == "tf_half_pixel_for_nn") return (at + 0.5) / axis.scale;
  const double centred = (at + 0.5) / axis.scale - 0.5;
  if (coordinates == "half_pixel_symmetric") return centred + from / 2 * (1 - to / (from * axis.scale));
  require(coordinates == "half_pixel" || coordinates == "pytorch_half_pixel");
  return coordinates == "half_pixel" || axis.to > 1 ? centred : 0;
}

double nearest_to(double source, const std::string& rounding) {
  if (rounding == "floor") return std::floor(source);
  if (rounding == "ceil") return std::ceil(source);
  return rounding == "round_prefer_ceil" ? std::floor(source + 0.5) : std::ceil(source - 0.5);
}

double cubic_weight(double distance, double a) {
  return distance <= 1 ? ((a + 2) * distance - a - 3) * distance * distance + 1
                       : a * (((distance - 5) * distance + 8) * distance - 4);
}

// As a weighted sum of neighbours, for a convention that PyTorch lacks.
Value resized_along(Node& node, const Value& input, int64_t dim, const Axis& axis,
                    const ResizeConvention& how, bool excludes_outside) {
  const int64_t taps = how.mode == "nearest" ? 1 : how.mode == "linear" ? 2 : 4;
  const auto last = static_cast<double>(axis.from - 1);
  std::vector<double> places, weights;
  for (int64_t place = 0; place < axis.to; ++place) {
    const double source = source_of(place, axis, how.coordinates);
    const double first =
        taps == 1 ? nearest_to(source, how.rounding) : std::floor(source) - (taps == 4 ? 1 : 0);
    double sum = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const double at = first + static_cast<double>(tap), distance = std::abs(at - source);
      places.push_back(std::fmin(std::fmax(at, 0), last));
      sum += weights.emplace_back(excludes_outside && at != places.back() ? 0
                                  : taps == 2 ? 1 - distance
                                              : cubic_weight(distance, how.cubic_coefficient));
    }
    for (double& weight : std::span(weights).last(taps)) weight /= sum;
  }
  const Shape shape = with_size(shape_of(input), dim, axis.to);
  Value picked = node.call(
      "index_select",
      {{"self", input}, {"dim", dim}, {"index", node.constant(places, {axis.to * taps}, DType::kInt64)}},
      with_size(shape, dim, axis.to * taps));
  if (taps == 1) return picked;
  Shape apart = shape, along{axis.to, taps};
  apart.insert(apart.begin() + dim + 1, taps);
  along.resize(apart.size() - dim, 1);
  const Value weighted =
      node.binary("mul", node.reshape(picked, apart), {"", node.constant(weights, along, dtype_of(input))});
  return node.call("sum.dim_IntList", {{"self", weighted}, {"dim", Shape{dim + 1}}}, shape);
}

// Empty if PyTorch has no operator for it.
std::string torch_spelling(const ResizeConvention& how, size_t count) {
  const std::string dims = std::to_string(count) + "d";
  if (how.mode == "nearest") {
    if (how.coordinates == "asymmetric" && how.rounding == "floor") return "upsample_nearest" + dims;
    return how.coordinates == "half_pixel" && how.rounding == "round_prefer_ceil"
               ? "_upsample_nearest_exact" + dims
               : "";
  }
  if (how.coordinates != "half_pixel" && how.coordinates != "align_corners") return "";
  if (how.mode == "cubic")
    return count == 2 && how.cubic_coefficient == kTorchCubic ? "upsample_bicubic2d" : "";
  return std::array{"upsample_linear", "upsample_bilinear", "upsample_trilinear"}.at(count - 1) + dims;
}

}  // namespace

Value resize(Node& node) {
  node.ignore({"mode", "coordinate_transformation_mode", "nearest_mode", "cubic_coeff_a", "antialias",
               "extrapolation_value"});
  ResizeConvention how = resize_convention(node.schema, node.op).value_or(ResizeConvention());
  Value result = node.in(0);
  const int64_t rank = rank_of(result);
  const Shape shape = node.out().shape, named = node.integers("axes", {});
  require(std::ssize(shape) == rank && numel(shape) > 0 && numel(shape_of(result)) > 0 && !how.antialias &&
          is_inexact(dtype_of(result)) && node.text("keep_aspect_ratio_policy", "stretch") == "stretch");
  // The others are a region, which only a crop reads, and the sizes, which the recording has.
  std::vector<double> scales;
  for (size_t input = 1; input < node.input_count(); ++input) {
    if (!is_tensor(node.op.arguments[input])) continue;
    std::vector<double> numbers = node.numbers(input);
    if (input == (node.opset <= 10 ? 1 : 2)) scales = std::move(numbers);
  }
  require(scales.empty() || std::ssize(scales) == (named.empty() ? rank : std::ssize(named)));
  std::vector<Axis> axes;
  axes.reserve(rank);
  for (int64_t dim = 0; dim < rank; ++dim)
    axes.push_back({size_of(result, dim), shape[dim],
                    static_cast<double>(shape[dim]) / static_cast<double>(size_of(result, dim))});
  bool has_exact_scales = true;
  for (size_t index = 0; index < scales.size(); ++index) {
    Axis& axis = axes[named.empty() ? index : axis_in(rank, named[index])];
    has_exact_scales &= axis.scale == scales[index];
    axis.scale = scales[index];
    require(axis.scale > 0 && (node.opset > 10 || how.mode != "nearest" || axis.scale >= 1));
  }
  // For that the runtime and ONNX's own reference disagree.
  require(has_exact_scales || how.coordinates != "align_corners");
  if (how.coordinates == "pytorch_half_pixel" &&
      std::ranges::none_of(axes, [](const Axis& it) { return it.to == 1 && it.from > 1; }))
    how.coordinates = "half_pixel";

  const bool excludes_outside = node.flag("exclude_outside") && how.mode == "cubic";
  const auto stays = [](const Axis& axis) { return axis.from == axis.to && axis.scale == 1; };
  const auto is_torchs_size = [](const Axis& it) {
    return it.from == it.to ? it.scale == 1
                            : static_cast<int64_t>(static_cast<double>(it.from) * it.scale) == it.to;
  };
  const bool is_spatial =
      rank >= 3 && rank <= 5 && stays(axes[0]) && stays(axes[1]) && !excludes_outside &&
      (has_exact_scales || (how.mode != "nearest" && std::ranges::all_of(axes, is_torchs_size)));
  if (const std::string spelling = is_spatial ? torch_spelling(how, rank - 2) : ""; !spelling.empty()) {
    const bool by_scale = !scales.empty() && std::ranges::all_of(axes, is_torchs_size);
    std::vector<double> factors;
    for (const Axis& axis : std::span(axes).subspan(2)) factors.push_back(axis.scale);
    Arguments arguments{
        {"input", result},
        by_scale ? Given("output_size") : Given("output_size", Shape(shape.begin() + 2, shape.end()))};
    if (how.mode != "nearest") arguments.emplace_back("align_corners", how.coordinates == "align_corners");
    arguments.push_back(by_scale ? Given("scale_factors", factors) : Given("scale_factors"));
    return node.call(spelling + ".vec", std::move(arguments));
  }
  for (int64_t dim = 0; dim < rank; ++dim) {
    if (!stays(axes[dim])) result = resized_along(node, result, dim, axes[dim], how, excludes_outside);
  }
  return result;
}

}  // namespace layerdiff::onnx
