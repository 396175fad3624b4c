// A Huffman code for a plane of exponents. Nearly all of a tensor's lie within 15 of each other, and so few
// symbols can be coded in vector registers, at several times the speed of zstd's coder for 256.
#pragma once

#include <array>
#include <optional>

#include "recorder/hash.h"
#include "recorder/instructions.h"

namespace layerdiff {

using Histogram = std::array<uint16_t, 256>;

struct ExponentCode {
  static constexpr size_t kSymbols = 16;
  static constexpr uint8_t kEscape = kSymbols - 1;  // stands for any byte that has no symbol
  static constexpr int kLongest = 7;                // so that 8 codes and an unfinished byte fit 64 bits
  static constexpr size_t kStreams = 4;             // which the decoder advances side by side

  uint8_t first = 0;  // the byte that symbol 0 stands for
  std::array<uint8_t, kSymbols> lengths{};

  // Empty if too many of the bytes would need the escape.
  static std::optional<ExponentCode> fitted_to(const Histogram& sample);
  // Canonical, and with the first bit lowest.
  std::array<uint8_t, kSymbols> codes() const;
  static constexpr size_t stream_length(size_t count) { return (count + kStreams - 1) / kStreams; }
};

constexpr size_t encoded_exponents_bound(size_t count) { return 2 * count + 128; }

// Returns the size. `out` has room for encoded_exponents_bound().
size_t encode_exponents(const ExponentCode& code, Bytes plane, std::byte* out, Instructions instructions);

// Fills `plane` exactly, or throws DamagedTrace.
void decode_exponents(Bytes stored, std::span<std::byte> plane);

}  // namespace layerdiff
