#pragma once

#include <cstdint>

// Marks a function that only Instructions::kAvx2 may reach. It leaves out FMA, which would round differently.
#ifdef __x86_64__
#define LAYERDIFF_AVX2 [[gnu::target("avx2,bmi2,popcnt")]]
#else
#define LAYERDIFF_AVX2
#endif

namespace layerdiff {

// Every choice gives the same results, bit for bit.
enum class Instructions : uint8_t { kPortable, kAvx2 };

inline Instructions best_instructions() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2")) return Instructions::kAvx2;
#endif
  return Instructions::kPortable;
}

}  // namespace layerdiff
