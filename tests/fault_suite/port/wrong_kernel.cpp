#include "wrong_kernel.h"

#include <ATen/ops/gelu_cpu_dispatch.h>
#include <ATen/ops/native_batch_norm_cpu_dispatch.h>
#include <ATen/ops/native_layer_norm_cpu_dispatch.h>

#include <optional>
#include <string_view>
#include <tuple>

namespace port {
namespace {

using at::Tensor;
using MaybeTensor = std::optional<Tensor>;
using NormResult = std::tuple<Tensor, Tensor, Tensor>;

int64_t correct_calls_left = 0;

// Loses one lane in eight, which no argument or weight could explain.
void spoil(const Tensor& result) {
  if (correct_calls_left-- > 0) return;
  auto* values = static_cast<float*>(result.data_ptr());
  for (int64_t index = 7; index < result.numel(); index += 8) values[index] = values[index - 1];
}

Tensor wrong_gelu(const Tensor& x, std::string_view approximate) {
  auto result = at::cpu::gelu(x, approximate);
  spoil(result);
  return result;
}

NormResult wrong_layer_norm(const Tensor& x, at::IntArrayRef shape, const MaybeTensor& weight,
                            const MaybeTensor& bias, double eps) {
  auto result = at::cpu::native_layer_norm(x, shape, weight, bias, eps);
  spoil(std::get<0>(result));
  return result;
}

NormResult wrong_batch_norm(const Tensor& x, const MaybeTensor& weight, const MaybeTensor& bias,
                            const MaybeTensor& mean, const MaybeTensor& variance, bool training,
                            double momentum, double eps) {
  auto result = at::cpu::native_batch_norm(x, weight, bias, mean, variance, training, momentum, eps);
  spoil(std::get<0>(result));
  return result;
}

}  // namespace

torch::Library install_wrong_kernels(const Site& root) {
  torch::Library library(torch::Library::IMPL, "aten", c10::DispatchKey::CPU, __FILE__, __LINE__);
  const auto install = [&](const std::string& kind, const char* name, auto kernel) {
    if (!root.has(kind)) return;
    correct_calls_left = root.value<int64_t>(kind, 0);
    library.impl(name, kernel);
  };
  install("gelu-kernel", "gelu", TORCH_FN(wrong_gelu));
  install("layer-norm-kernel", "native_layer_norm", TORCH_FN(wrong_layer_norm));
  install("batch-norm-kernel", "native_batch_norm", TORCH_FN(wrong_batch_norm));
  return library;
}

}  // namespace port
