#pragma once

#include <cstdint>

namespace layerdiff {

// What an operator's argument or result is. The values are part of the trace format.
enum class ValueKind : uint8_t {
  kNone,
  kBool,
  kInt,
  kFloat,
  kComplex,
  kString,
  kTensor,
  kList,
  kOpaque,  // has no recorded value, only a description
};

}  // namespace layerdiff
