#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace layerdiff {

// The values are part of the trace format. They equal c10::ScalarType's, which LibTorch's own archives fix.
enum class DType : uint8_t {
  kUInt8 = 0,
  kInt8 = 1,
  kInt16 = 2,
  kInt32 = 3,
  kInt64 = 4,
  kFloat16 = 5,
  kFloat32 = 6,
  kFloat64 = 7,
  kComplex32 = 8,
  kComplex64 = 9,
  kComplex128 = 10,
  kBool = 11,
  kBFloat16 = 15,
  kFloat8E5M2 = 23,
  kFloat8E4M3FN = 24,
  kFloat8E5M2FNUZ = 25,
  kFloat8E4M3FNUZ = 26,
  kUInt16 = 27,
  kUInt32 = 28,
  kUInt64 = 29,
  kFloat8E8M0FNU = 44,
};

struct DTypeInfo {
  DType dtype;
  std::string_view name;
  size_t size;
  DType component;    // of a complex number; otherwise the dtype itself
  int mantissa_bits;  // negative for integers and bool
};

std::optional<DType> dtype_from_code(int64_t code);
std::optional<DType> dtype_named(std::string_view name);
const DTypeInfo& info(DType dtype);

inline bool is_inexact(DType dtype) { return info(dtype).mantissa_bits >= 0; }
inline bool is_complex(DType dtype) { return info(dtype).component != dtype; }

// The gap between 1 and the next value; 0 for integers.
double epsilon(DType dtype);

}  // namespace layerdiff
