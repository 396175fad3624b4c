#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>
#include <utility>

#include "recorder/exponent_code.h"

namespace layerdiff {
namespace {

constexpr size_t kSymbols = ExponentCode::kSymbols;
constexpr uint8_t kEscape = ExponentCode::kEscape;
using SymbolTable = std::array<uint8_t, kSymbols>;

// Each escape costs a byte, where a code for all 256 would spend about 3 bits.
constexpr double kMostEscapes = 0.04;

SymbolTable huffman_lengths(std::array<uint32_t, kSymbols> weights) {
  SymbolTable lengths{}, tree_of{};
  std::iota(tree_of.begin(), tree_of.end(), 0);
  const auto take_lightest = [&] {
    const auto lightest = std::ranges::min_element(weights);
    return std::pair(static_cast<uint8_t>(lightest - weights.begin()), std::exchange(*lightest, UINT32_MAX));
  };
  for (size_t trees = kSymbols; trees > 1; --trees) {
    const auto [kept, kept_weight] = take_lightest();
    const auto [joined, joined_weight] = take_lightest();
    weights[kept] = kept_weight + joined_weight;
    std::ranges::replace(tree_of, joined, kept);
    for (size_t symbol = 0; symbol < kSymbols; ++symbol) lengths[symbol] += tree_of[symbol] == kept;
  }
  return lengths;
}

struct Output {
  std::byte* stream;
  std::byte* escapes;
  uint64_t pending = 0;
  uint64_t pending_bits = 0;

  // At most 56 bits. Always writes 8 bytes, of which the later ones are written again.
  [[gnu::always_inline]] void put(uint64_t bits, uint64_t count) {
    pending |= bits << pending_bits;
    pending_bits += count;
    std::memcpy(stream, &pending, sizeof pending);
    stream += pending_bits / 8;
    pending >>= pending_bits & 56;
    pending_bits %= 8;
  }
};

Output encode_portably(const ExponentCode& code, const SymbolTable& codes, Bytes bytes, Output out) {
  for (const std::byte byte : bytes) {
    const auto symbol = std::min<uint8_t>(static_cast<uint8_t>(byte) - code.first, kEscape);
    if (symbol == kEscape) *out.escapes++ = byte;
    out.put(codes[symbol], code.lengths[symbol]);
  }
  return out;
}

#ifdef __x86_64__
LAYERDIFF_AVX2 __m256i in_both_halves(const SymbolTable& table) {
  return _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i_u*>(table.data())));
}

// Looks up 32 codes at once, and joins neighbours until there are four runs of eight.
LAYERDIFF_AVX2 Output encode_groups(const ExponentCode& code, const SymbolTable& codes, Bytes bytes,
                                    Output output) {
  Output out = output;  // a local, which no store of bytes can alias
  SymbolTable powers{};
  std::ranges::transform(code.lengths, powers.begin(), [](int length) { return 1 << length; });
  const __m256i code_of = in_both_halves(codes), length_of = in_both_halves(code.lengths);
  const __m256i power_of = in_both_halves(powers), zero = _mm256_setzero_si256();
  const __m256i first = _mm256_set1_epi8(static_cast<char>(code.first)), escape = _mm256_set1_epi8(kEscape);
  const __m256i low16 = _mm256_set1_epi32(0xffff), low32 = _mm256_set1_epi64x(0xffffffff);
  for (size_t i = 0; i < bytes.size(); i += 32) {
    const __m256i group = _mm256_loadu_si256(reinterpret_cast<const __m256i_u*>(&bytes[i]));
    const __m256i symbols = _mm256_min_epu8(_mm256_sub_epi8(group, first), escape);
    const __m256i lengths = _mm256_shuffle_epi8(length_of, symbols);
    const __m256i factors =
        _mm256_slli_epi16(_mm256_shuffle_epi8(power_of, symbols), 8) | _mm256_set1_epi16(1);
    const __m256i twos = _mm256_maddubs_epi16(factors, _mm256_shuffle_epi8(code_of, symbols));
    const __m256i two_lengths = _mm256_maddubs_epi16(lengths, _mm256_set1_epi8(1));
    const __m256i fours =
        (twos & low16) | _mm256_sllv_epi32(_mm256_srli_epi32(twos, 16), two_lengths & low16);
    const __m256i eights = (fours & low32) | _mm256_sllv_epi64(_mm256_srli_epi64(fours, 32),
                                                               _mm256_sad_epu8(lengths & low32, zero));
    const __m256i eight_lengths = _mm256_sad_epu8(lengths, zero);
#pragma GCC unroll 4
    for (int run = 0; run < 4; ++run) out.put(eights[run], eight_lengths[run]);
    for (uint32_t left = _mm256_movemask_epi8(_mm256_cmpeq_epi8(symbols, escape)); left != 0;
         left &= left - 1) {
      *out.escapes++ = bytes[i + std::countr_zero(left)];
    }
  }
  return out;
}
#endif

}  // namespace

std::optional<ExponentCode> ExponentCode::fitted_to(const Histogram& sample) {
  ExponentCode code;
  uint32_t total = 0, covered = 0, window = 0;
  for (size_t last = 0; last < sample.size(); ++last) {
    total += sample[last];
    window += sample[last] - (last >= kEscape ? sample[last - kEscape] : 0);

    if (last + 1 < kEscape || window <= covered) continue;
    covered = window;
    code.first = last + 1 - kEscape;
  }
  if (total - covered > kMostEscapes * total) return std::nullopt;

  std::array<uint32_t, kSymbols> weights{};
  std::copy_n(sample.begin() + code.first, kEscape, weights.begin());
  weights[kEscape] = total - covered;
  // Raising the rare symbols' weights shortens the longest codes.
  for (uint32_t least = total / 256 + 1;; least += least / 2 + 1) {
    for (uint32_t& weight : weights) weight = std::max(weight, least);
    code.lengths = huffman_lengths(weights);
    if (std::ranges::max(code.lengths) <= kLongest) return code;
  }
}

SymbolTable ExponentCode::codes() const {
  SymbolTable result{};
  unsigned next = 0;
  for (int length = 1; length <= kLongest; ++length, next *= 2) {
    for (size_t symbol = 0; symbol < kSymbols; ++symbol) {
      if (lengths[symbol] != length) continue;
      for (int bit = 0; bit < length; ++bit) result[symbol] |= (next >> bit & 1) << (length - 1 - bit);
      ++next;
    }
  }
  return result;
}

size_t encode_exponents(const ExponentCode& code, Bytes plane, std::byte* out,
                        [[maybe_unused]] Instructions instructions) {
  std::array<uint32_t, ExponentCode::kStreams + 1> sizes{};  // the last is of the escaped bytes
  std::byte* const escapes = out + encoded_exponents_bound(plane.size()) - plane.size();
  Output output{out + sizeof code + sizeof sizes, escapes};
  const SymbolTable codes = code.codes();
  const size_t length = ExponentCode::stream_length(plane.size());
  for (size_t stream = 0; stream < ExponentCode::kStreams; ++stream) {
    const Bytes bytes = plane.first(std::min(length, plane.size()));
    plane = plane.subspan(bytes.size());
    const std::byte* const start = output.stream;
    size_t done = 0;
#ifdef __x86_64__
    if (instructions == Instructions::kAvx2) {
      done = bytes.size() - bytes.size() % 32;
      output = encode_groups(code, codes, bytes.first(done), output);
    }
#endif
    output = encode_portably(code, codes, bytes.subspan(done), output);
    output.put(0, -output.pending_bits % 8);
    sizes[stream] = output.stream - start;
  }
  sizes.back() = output.escapes - escapes;
  std::memcpy(out, &code, sizeof code);
  std::memcpy(out + sizeof code, sizes.data(), sizeof sizes);
  std::memmove(output.stream, escapes, sizes.back());
  return output.stream + sizes.back() - out;
}

}  // namespace layerdiff
