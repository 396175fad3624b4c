// Takes floats apart into a bitmap of the non-zero words and one plane for each byte of those, and back.
#pragma once

#include <array>
#include <span>

#include "recorder/hash.h"
#include "recorder/instructions.h"

namespace layerdiff {

constexpr size_t kMaxPlanes = 8;

constexpr size_t bitmap_bytes(size_t words) { return (words + 7) / 8; }

// Words are rotated left by one bit, which moves the sign, mere noise, out of the exponent's plane.
template <typename Byte>
struct Planes {
  size_t width = 0;  // of a word: 2, 4 or 8
  Byte* bitmap = nullptr;
  std::array<Byte*, kMaxPlanes> bytes{};  // least significant first
};

struct Split {
  size_t nonzero_words = 0;
  uint8_t largest_top_byte = 0;
};

// The bitmap and each plane have room for all of the words.
Split split_planes(Bytes words, const Planes<std::byte>& planes, Instructions instructions);

// Throws DamagedTrace unless the bitmap marks `nonzero_words`. With no bitmap, that is all of them.
void join_planes(const Planes<const std::byte>& planes, size_t nonzero_words, std::span<std::byte> words,
                 Instructions instructions);

// Moves the low bit of every byte into the last eighth of the plane, and a second call moves them back.
void exchange_low_bits(std::span<std::byte> plane);
constexpr size_t bytes_before_low_bits(size_t plane_bytes) { return plane_bytes / 8 * 7; }

}  // namespace layerdiff
