#include "analyzer/render/mistakes.h"

namespace layerdiff {
namespace {

std::string scheme_phrase(const std::pair<const Scheme, size_t>& counted) {
  const auto& [scheme, modules] = counted;
  const std::string type = !scheme.type.empty() ? scheme.type
                           : scheme.bits == 0 ? "integers"
                                              : text("{}{}", scheme.is_float ? "float" : "int", scheme.bits);
  return text("{} to {}{}{} ({} module{})", scheme.what == Scheme::kWeights ? "weights" : "activations", type,
              scheme.what == Scheme::kDynamic ? " dynamically" : "",
              scheme.extent == Scheme::kGroup     ? text(" in groups of {}", scheme.group)
              : scheme.extent == Scheme::kChannel ? " per channel"
                                                  : "",
              modules, modules == 1 ? "" : "s");
}

std::string levels_phrase(const Grid::Levels& levels) {
  return text("scale {:.6g} and range [{:.4g}, {:.4g}]", levels.step, levels.low, levels.high);
}

}  // namespace

Wording word(const mistake::Quantized& it, Proof) {
  const std::string what = text("{} {} {}", owner(it.side), it.is_precision ? "rounds" : "quantises",
                                each(it.schemes, scheme_phrase));
  if (it.is_precision) {
    return {it.effect && !it.shares_effect
                ? text("{}, which moves its output by rel {:.1e}", what, *it.effect)
                : what,
            "each kernel gives what that rounding makes of its own inputs",
            "pass --allow precision to accept that"};
  }
  if (!it.effect)
    return {what + ", as far as the traces show", "that rounding is in the recorded operators or values",
            "pass --allow quantization to accept that"};
  return {text("{}, which moves its output by rel {:.1e}", what, *it.effect),
          "that is how far it is from the same program, run again with no rounding",
          "pass --allow quantization to accept that, and --sensitivity to rank the layers that cost most"};
}

Wording word(const mistake::Quantizer& it, Proof proof) {
  using enum mistake::Quantizer::Kind;
  const std::string whose = it.side == Side::kReference ? "the reference's" : "your";
  const std::string what = text("{} quantised {}", whose, it.of_weight ? "weight" : "activation");
  const auto fitted = [&](const char* change) {
    return text("the float weight {} gives those levels, but for rounding ({:.2f} of a step)", change,
                proof.residual);
  };
  const char* const calibrate = it.of_weight
                                    ? "take the scale and the zero point from the weight's own range"
                                    : "calibrate on typical inputs, or correct the scale and the zero point";
  switch (it.kind) {
    case kScale:
      return {text("the scale of {} is up to {:.4g} times the one that fits its levels", what, it.figure),
              fitted("times such factors"),
              "use the scales that the levels were computed with, in their order"};
    case kZeroPoint:
      return {text("the zero point of {} is off by up to {:.2g} of a step", what, -it.figure),
              fitted("plus such offsets"),
              "use the zero points that the levels were computed with, and round to the nearest level"};
    case kAxis:
      return {text("the scales of {} do not run along the axis that its levels were computed for", what),
              fitted("with a scale for each row or column"), "quantise and dequantise along the same axis"};
    case kClips:
      return {text("{} clips: the values reach from {:.4g} to {:.4g}{}", what, it.other.low, it.other.high,
                   it.levels.step > 0 ? text(", and its scale and zero point allow {:.4g} to {:.4g}",
                                             it.levels.low, it.levels.high)
                                      : ", and its scales and zero points allow less"),
              text("what is cut off is {:.3g} times the rounding noise", it.figure), calibrate};
    case kCoarse:
      return {text("the scale of {} is too large: its values span only {:.0f} levels", what, it.figure + 1),
              "most of its levels go unused in every call", calibrate};
    case kMisread:
      return {text("{} is made with {}, and read back with {}", what, levels_phrase(it.other),
                   levels_phrase(it.levels)),
              "those are the two operators' arguments", "give both the same scale and zero point"};
    case kOtherGrid:
      return {
          text("{} has {}, and the reference's {}", what, levels_phrase(it.levels), levels_phrase(it.other)),
          "those are the two operators' arguments", "use the reference's scale and zero point"};
    case kOverflows:
      return {
          text("{} kernel gives a NaN or an Inf, since a value does not fit the type that it is rounded to",
               whose),
          "on its own inputs, and with no rounding, the result is finite",
          "keep this layer in a type with a wider range, such as bf16 or f32"};
    default:
      return {text("{} quantised kernel does not give what its inputs and scales say", whose),
              text("on its own inputs it is {:.3g} times further off than rounding explains", it.figure),
              "set reduce_range, since 8-bit products can saturate without VNNI, or try another engine"};
  }
}

}  // namespace layerdiff
