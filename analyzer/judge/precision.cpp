#include "analyzer/judge/precision.h"

#include <algorithm>
#include <cmath>

namespace layerdiff {
namespace {

bool uses_tf32(const Program& program, const Step& step) {
  const Property allowed{step.is(Op::kTf32Convolution) ? "tf32.convolution" : "tf32.matmul", "on"};
  return step.is(Op::kTf32Convolution | Op::kTf32Product) && step.settings != nullptr &&
         program.dtype(step.result()) == DType::kFloat32 &&
         program.snapshot(step.result()).device.starts_with("cuda") &&
         std::ranges::find(step.settings->values, allowed) != step.settings->values.end();
}

}  // namespace

Precision precision_of(DType dtype) {
  return is_inexact(dtype) ? Precision{std::string(info(info(dtype).component).name), epsilon(dtype)}
                           : Precision();
}

Precision precision_of(const Program& program, const Step& step) {
  return uses_tf32(program, step) ? kTf32 : precision_of(program.dtype(step.result()));
}

Precision precision_of(const Program& program, const Region& region) {
  Precision precision = precision_of(program.dtype(region.result));
  for (const StepId step : region.steps)
    precision = coarser(precision, precision_of(program, program.steps[step]));
  for (const auto& [node, link] : region.frontier) {
    precision = coarser(precision, precision_of(program.dtype(node)));
  }
  return precision;
}

Precision precision_of(const Program& program, StepId begin, StepId end, Op left_out) {
  Precision precision;
  for (StepId id = begin; id < end; ++id) {
    if (!program.steps[id].is(left_out))
      precision = coarser(precision, precision_of(program, program.steps[id]));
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
  return std::min(std::max(std::sqrt(squares), least) * precision.epsilon, kLargestAllowance);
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
