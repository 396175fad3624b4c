#include "analyzer/judge/precision.h"

#include <algorithm>
#include <cmath>

#include "analyzer/graph/onnx/opening.h"

namespace layerdiff {
namespace {

// Empty if the trace does not have it.
std::optional<bool> is_on(const Step& step, std::string_view setting) {
  const auto found = std::ranges::find(step.settings->values, setting, &Property::key);
  return found == step.settings->values.end() ? std::nullopt : std::optional(found->value == "on");
}

// A traced convolution carries the settings of the program that traced it.
std::optional<bool> is_on(const Step& step, Arg argument, std::string_view setting) {
  const Value* given = step.argument(argument);
  return given != nullptr ? given->integer != 0 : is_on(step, setting);
}

}  // namespace

Tf32 use_of_tf32(const Program& program, const Step& step) {
  if (!step.is(Op::kTf32Convolution | Op::kTf32Product) || step.settings == nullptr ||
      program.dtype(step.result()) != DType::kFloat32 ||
      !program.snapshot(step.result()).device.starts_with("cuda"))
    return Tf32::kNo;
  // Without cuDNN, convolutions and recurrent layers are products too.
  if (step.is(Op::kTf32Product) || is_on(step, Arg::kUsesCudnn, "cudnn") == false)
    return is_on(step, "tf32.matmul") == true ? Tf32::kByChoice : Tf32::kNo;
  const bool has_own_setting = step.is(Op::kRecurrent) && is_on(step, "tf32.rnn").has_value();
  return is_on(step, Arg::kAllowsTf32, has_own_setting ? "tf32.rnn" : "tf32.convolution") == true
             ? Tf32::kByDefault
             : Tf32::kNo;
}

Precision precision_of(DType dtype) {
  return is_inexact(dtype) ? Precision{std::string(info(info(dtype).component).name), epsilon(dtype)}
                           : Precision();
}

Precision precision_of(const Program& program, const Step& step, Tf32 counted) {
  if (step.settings != nullptr && program.dtype(step.result()) == DType::kFloat32 &&
      is_on(step, onnx::kStandsForHalves) == true)
    return precision_of(DType::kFloat16);
  return use_of_tf32(program, step) >= counted ? kTf32 : precision_of(program.dtype(step.result()));
}

Precision precision_of(const Program& program, const Region& region, Tf32 counted) {
  Precision precision = precision_of(program.dtype(region.result));
  for (const StepId step : region.steps)
    precision = coarser(precision, precision_of(program, program.steps[step], counted));
  for (const auto& [node, link] : region.frontier) {
    precision = coarser(precision, precision_of(program.dtype(node)));
  }
  return precision;
}

Precision chosen_precision(const Program& program, StepId begin, StepId end) {
  Precision precision;
  for (StepId id = begin; id < end; ++id) {
    if (!program.steps[id].is(Op::kCopies))
      precision = coarser(precision, precision_of(program, program.steps[id], Tf32::kByChoice));
  }
  return precision;
}

double kernel_allowance(const Program& program, const Region& region, const Precision& precision) {
  double squares = 0;
  for (const StepId step : region.computing_steps(program)) {
    const bool is_convolution = program.steps[step].is(Op::kConvolution);
    squares += std::pow(precision.is_reduced() ? kReducedKernelEpsilons
                        : is_convolution       ? kConvolutionEpsilons
                                               : kKernelEpsilons,
                        2);
  }
  const double least = precision.is_reduced() ? kReducedKernelEpsilons : kKernelEpsilons;
  double drift = 0;
  for (const StepId step : region.steps) {
    if (const Value* given = program.steps[step].argument(Arg::kDrift))
      drift += std::min(given->real, kOutputDrift);
  }
  return std::min(std::max(std::sqrt(squares), least) * precision.epsilon + drift, kLargestAllowance);
}

double input_allowance(const Precision& precision) {
  // Pre-processing in float32 may feed a float64 model.
  return precision.is_reduced() ? kReducedInputEpsilons * precision.epsilon
                                : kInputEpsilons * kFloat32Epsilon;
}

double output_allowance(const Precision& precision) {
  return std::clamp(kReducedOutputEpsilons * precision.epsilon, kOutputDrift, kLargestAllowance);
}

}  // namespace layerdiff
