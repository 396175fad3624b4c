// The inner loops of planes.cpp in AVX2. Every count is a multiple of kGroup.
#pragma once

#include <immintrin.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "recorder/planes.h"

namespace layerdiff {

template <typename Word>
class Avx2Loops {
 public:
  static constexpr size_t kGroup = 32;

  LAYERDIFF_AVX2 static size_t mark_nonzero(const std::byte* words, size_t count, std::byte* bitmap) {
    size_t marked = 0;
    for (size_t i = 0; i < count; i += kGroup) {
      const uint32_t bits = ~zero_words(words + i * kWidth);
      std::memcpy(bitmap + i / 8, &bits, sizeof bits);
      marked += std::popcount(bits);
    }
    return marked;
  }

  // Writes up to 16 bytes past the words that it keeps.
  LAYERDIFF_AVX2 static void drop_zeros(const std::byte* words, size_t count, const std::byte* bitmap,
                                        std::byte* kept) {
    for (size_t i = 0; i < count; i += 8) {
#pragma GCC unroll 4
      for (size_t lane = 0; lane < 8; lane += kLanes) {
        const unsigned bits = (static_cast<unsigned>(bitmap[i / 8]) >> lane) % kShuffles.size();
        shuffle(words + (i + lane) * kWidth, kShuffles[bits].drop, kept);
        kept += std::popcount(bits) * kWidth;
      }
    }
  }

  // Reads up to 16 bytes past the kept words.
  LAYERDIFF_AVX2 static void restore_zeros(const std::byte* kept, const std::byte* bitmap, size_t count,
                                           std::byte* words) {
    for (size_t i = 0; i < count; i += 8) {
      const auto all_bits = static_cast<unsigned>(bitmap[i / 8]);
#pragma GCC unroll 4
      for (size_t lane = 0; lane < 8; lane += kLanes) {
        const unsigned bits = (all_bits >> lane) % kShuffles.size();
        shuffle(kept, kShuffles[bits].restore, words + (i + lane) * kWidth);
        kept += std::popcount(bits) * kWidth;
      }
    }
  }

  // Each round parts the even bytes from the odd, so log2(width) rounds sort them by plane.
  LAYERDIFF_AVX2 static uint8_t split(const std::byte* words, size_t count, Planes<std::byte> planes,
                                      size_t first) {
    const __m256i low_bytes = _mm256_set1_epi16(0xff);
    __m256i largest = _mm256_setzero_si256();
    for (size_t i = 0; i < count; i += kGroup) {
      __m256i now[kWidth], next[kWidth];
#pragma GCC unroll 8
      for (size_t v = 0; v < kWidth; ++v) now[v] = rotated_left(load(words + i * kWidth + v * 32), 1);
#pragma GCC unroll 3
      for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 4
        for (size_t pair = 0; pair < kWidth / 2; ++pair) {
          const __m256i a = now[2 * pair], b = now[2 * pair + 1];
          next[pair] = packed(a & low_bytes, b & low_bytes);
          next[kWidth / 2 + pair] = packed(_mm256_srli_epi16(a, 8), _mm256_srli_epi16(b, 8));
        }
#pragma GCC unroll 8
        for (size_t v = 0; v < kWidth; ++v) now[v] = next[v];
      }
#pragma GCC unroll 8
      for (size_t v = 0; v < kWidth; ++v) store(planes.bytes[v] + first + i, now[v]);
      largest = _mm256_max_epu8(largest, now[kWidth - 1]);
    }
    std::array<uint8_t, 32> tops{};
    store(tops.data(), largest);
    return std::ranges::max(tops);
  }

  LAYERDIFF_AVX2 static void join(Planes<const std::byte> planes, size_t first, size_t count,
                                  std::byte* words) {
    for (size_t i = 0; i < count; i += kGroup) {
      __m256i now[kWidth], next[kWidth];
#pragma GCC unroll 8
      for (size_t v = 0; v < kWidth; ++v) now[v] = load(planes.bytes[v] + first + i);
#pragma GCC unroll 3
      for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 4
        for (size_t pair = 0; pair < kWidth / 2; ++pair) {
          const __m256i even = across_halves(now[pair]), odd = across_halves(now[kWidth / 2 + pair]);
          next[2 * pair] = _mm256_unpacklo_epi8(even, odd);
          next[2 * pair + 1] = _mm256_unpackhi_epi8(even, odd);
        }
#pragma GCC unroll 8
        for (size_t v = 0; v < kWidth; ++v) now[v] = next[v];
      }
#pragma GCC unroll 8
      for (size_t v = 0; v < kWidth; ++v) store(words + i * kWidth + v * 32, rotated_left(now[v], kBits - 1));
    }
  }

 private:
  static constexpr size_t kWidth = sizeof(Word), kLanes = 16 / kWidth;
  static constexpr int kBits = 8 * kWidth, kRounds = std::countr_zero(kWidth);

  using Shuffle = std::array<int8_t, 16>;  // -1 gives a zero
  struct Shuffles {
    Shuffle drop, restore;
  };

  // By which of a vector's words are not zero.
  alignas(32) static constexpr auto kShuffles = [] {
    std::array<Shuffles, size_t{1} << kLanes> table{};
    for (size_t bits = 0; bits < table.size(); ++bits) {
      table[bits].restore.fill(-1);
      for (size_t byte = 0, kept = 0; byte < 16; ++byte) {
        if ((bits >> (byte / kWidth) & 1) == 0) continue;
        table[bits].drop[kept] = static_cast<int8_t>(byte);
        table[bits].restore[byte] = static_cast<int8_t>(kept++);
      }
    }
    return table;
  }();

  LAYERDIFF_AVX2 static __m256i load(const void* from) {
    return _mm256_loadu_si256(static_cast<const __m256i_u*>(from));
  }

  LAYERDIFF_AVX2 static void store(void* to, __m256i vector) {
    _mm256_storeu_si256(static_cast<__m256i_u*>(to), vector);
  }

  LAYERDIFF_AVX2 static void shuffle(const void* from, const Shuffle& order, void* to) {
    _mm_storeu_si128(static_cast<__m128i_u*>(to),
                     _mm_shuffle_epi8(_mm_loadu_si128(static_cast<const __m128i_u*>(from)),
                                      _mm_loadu_si128(reinterpret_cast<const __m128i_u*>(order.data()))));
  }

  // Packing and unpacking work on each half of a vector apart, which this makes up for.
  LAYERDIFF_AVX2 static __m256i across_halves(__m256i vector) {
    return _mm256_permute4x64_epi64(vector, 0b11'01'10'00);
  }

  LAYERDIFF_AVX2 static __m256i packed(__m256i a, __m256i b) {
    return across_halves(_mm256_packus_epi16(a, b));
  }

  LAYERDIFF_AVX2 static __m256i rotated_left(__m256i words, int by) {
    if constexpr (kWidth == 2) return _mm256_slli_epi16(words, by) | _mm256_srli_epi16(words, kBits - by);
    if constexpr (kWidth == 4) return _mm256_slli_epi32(words, by) | _mm256_srli_epi32(words, kBits - by);
    return _mm256_slli_epi64(words, by) | _mm256_srli_epi64(words, kBits - by);
  }

  LAYERDIFF_AVX2 static uint32_t zero_words(const std::byte* group) {
    const __m256i zero = _mm256_setzero_si256();
    if constexpr (kWidth == 2) {
      return _mm256_movemask_epi8(across_halves(_mm256_packs_epi16(
          _mm256_cmpeq_epi16(load(group), zero), _mm256_cmpeq_epi16(load(group + 32), zero))));
    }
    uint32_t bits = 0;
#pragma GCC unroll 8
    for (size_t v = 0; v < kWidth; ++v) {
      const __m256i words = load(group + v * 32);
      const uint32_t part = kWidth == 4
                                ? _mm256_movemask_ps(_mm256_castsi256_ps(_mm256_cmpeq_epi32(words, zero)))
                                : _mm256_movemask_pd(_mm256_castsi256_pd(_mm256_cmpeq_epi64(words, zero)));
      bits |= part << (v * 32 / kWidth);
    }
    return bits;
  }
};

}  // namespace layerdiff
