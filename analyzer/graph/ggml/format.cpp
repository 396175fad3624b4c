#include "analyzer/graph/ggml/format.h"

#include <cmath>

namespace layerdiff::ggml {
namespace {

constexpr int64_t kSuperBlock = 256;
constexpr float kLargestLevel = 127;

}  // namespace

Format Format::of(DType dtype) {
  if (dtype == DType::kFloat16) return {"f16", 1, 2};
  return dtype == DType::kBFloat16 ? Format{"bf16", 1, 2} : Format();
}

std::optional<DType> Format::half() const {
  if (name == "f16") return DType::kFloat16;
  return name == "bf16" ? std::optional(DType::kBFloat16) : std::nullopt;
}

double Format::coarseness() const {
  if (is_quantized()) return kBlockCoarseness * std::exp2(-bits());
  return epsilon(half().value_or(DType::kFloat32));
}

bool Format::keeps_order() const { return !name.starts_with("iq") || name.starts_with("iq4"); }

Format Format::companion() const {
  if (!is_quantized()) return *this;
  if (block == kSuperBlock) return {"q8_K", kSuperBlock, 292};
  return name == "q4_1" || name == "q5_1" ? Format{"q8_1", 32, 36} : Format{"q8_0", 32, 34};
}

Array Format::rounded(const Array& values) const {
  if (const auto dtype = half())
    return mapped(values, [&](double value) { return rounded_to(*dtype, value); });
  Array result = mapped(values, std::identity());
  const std::span<double> all = doubles(result);
  for (size_t first = 0; is_quantized() && first + block <= all.size(); first += block) {
    const std::span<double> some = all.subspan(first, block);
    float largest = 0;
    for (const double value : some) largest = std::max(largest, std::abs(static_cast<float>(value)));
    if (largest == 0) continue;
    const double step = largest / kLargestLevel,
                 stored_step = block == kSuperBlock ? step : rounded_to(DType::kFloat16, step);
    for (double& value : some)
      value = stored_step * std::nearbyint(static_cast<float>(value) * (kLargestLevel / largest));
  }
  return result;
}

}  // namespace layerdiff::ggml
