#include "recorder/dtype.h"

#include <array>
#include <cmath>

namespace layerdiff {
namespace {

using enum DType;

constexpr auto kByCode = [] {
  std::array<DTypeInfo, 64> table{};
  for (const DTypeInfo& entry : {
           DTypeInfo{kUInt8, "uint8", 1, kUInt8, -1},
           {kInt8, "int8", 1, kInt8, -1},
           {kInt16, "int16", 2, kInt16, -1},
           {kInt32, "int32", 4, kInt32, -1},
           {kInt64, "int64", 8, kInt64, -1},
           {kFloat16, "float16", 2, kFloat16, 10},
           {kFloat32, "float32", 4, kFloat32, 23},
           {kFloat64, "float64", 8, kFloat64, 52},
           {kComplex32, "complex32", 4, kFloat16, 10},
           {kComplex64, "complex64", 8, kFloat32, 23},
           {kComplex128, "complex128", 16, kFloat64, 52},
           {kBool, "bool", 1, kBool, -1},
           {kBFloat16, "bfloat16", 2, kBFloat16, 7},
           {kFloat8E5M2, "float8_e5m2", 1, kFloat8E5M2, 2},
           {kFloat8E4M3FN, "float8_e4m3fn", 1, kFloat8E4M3FN, 3},
           {kFloat8E5M2FNUZ, "float8_e5m2fnuz", 1, kFloat8E5M2FNUZ, 2},
           {kFloat8E4M3FNUZ, "float8_e4m3fnuz", 1, kFloat8E4M3FNUZ, 3},
           {kUInt16, "uint16", 2, kUInt16, -1},
           {kUInt32, "uint32", 4, kUInt32, -1},
           {kUInt64, "uint64", 8, kUInt64, -1},
           {kFloat8E8M0FNU, "float8_e8m0fnu", 1, kFloat8E8M0FNU, 0},
       }) {
    table[static_cast<size_t>(entry.dtype)] = entry;
  }
  return table;
}();

}  // namespace

std::optional<DType> dtype_from_code(int64_t code) {
  if (code < 0 || code >= std::ssize(kByCode) || kByCode[code].size == 0) return std::nullopt;
  return static_cast<DType>(code);
}

std::optional<DType> dtype_named(std::string_view name) {
  for (const DTypeInfo& entry : kByCode) {
    if (entry.size > 0 && entry.name == name) return entry.dtype;
  }
  return std::nullopt;
}

const DTypeInfo& info(DType dtype) { return kByCode[static_cast<size_t>(dtype)]; }

double epsilon(DType dtype) { return is_inexact(dtype) ? std::ldexp(1.0, -info(dtype).mantissa_bits) : 0.0; }

}  // namespace layerdiff
