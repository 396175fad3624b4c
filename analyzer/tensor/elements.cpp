#include "analyzer/tensor/elements.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

namespace layerdiff {
namespace {

template <typename Integer>
std::string integer_text(const std::byte* element) {
  Integer value = 0;
  std::memcpy(&value, element, sizeof value);
  return std::to_string(value);
}

std::string real_text(DType component, double value) {
  if (std::isnan(value)) return "nan";
  const bool is_narrow = is_inexact(component) && component != DType::kFloat64;
  return is_narrow ? fmt::format("{}", static_cast<float>(value)) : fmt::format("{}", value);
}

}  // namespace

std::string element_text(const Array& array, int64_t position) {
  const DTypeInfo& type = info(array.dtype);
  const std::byte* element = array.data.get() + position * type.size;
  // These do not fit a double.
  if (array.dtype == DType::kInt64) return integer_text<int64_t>(element);
  if (array.dtype == DType::kUInt64) return integer_text<uint64_t>(element);
  std::array<double, 2> parts{};
  read_doubles(array.dtype, element, is_complex(array.dtype) ? 2 : 1, parts.data());
  if (array.dtype == DType::kBool) return parts[0] != 0 ? "true" : "false";
  if (!is_complex(array.dtype)) return real_text(type.component, parts[0]);
  const std::string imaginary = real_text(type.component, parts[1]);
  return real_text(type.component, parts[0]) + (imaginary.starts_with('-') ? "" : "+") + imaginary + "j";
}

Statistics statistics_of(const Array& array) {
  const Array values = to_doubles(array);
  Statistics result{.min = INFINITY, .max = -INFINITY};
  double squares = 0;
  for (const double value : doubles(values)) {
    result.nan += int64_t{std::isnan(value)};
    result.inf += int64_t{std::isinf(value)};
    if (!std::isfinite(value)) continue;
    result.min = std::min(result.min, value);
    result.max = std::max(result.max, value);
    const double step = value - result.mean;
    result.mean += step / static_cast<double>(++result.finite);
    squares += step * (value - result.mean);
  }
  if (result.finite > 0) result.deviation = std::sqrt(squares / static_cast<double>(result.finite));
  return result;
}

}  // namespace layerdiff
