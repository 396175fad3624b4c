#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

namespace layerdiff {

using Bytes = std::span<const std::byte>;

// XXH3-128 of some contents.
struct Hash {
  uint64_t low = 0;
  uint64_t high = 0;
  auto operator<=>(const Hash&) const = default;
};

Hash content_hash(Bytes bytes);
uint64_t checksum(Bytes bytes, uint64_t seed = 0);

}  // namespace layerdiff

template <>
struct std::hash<layerdiff::Hash> {
  size_t operator()(const layerdiff::Hash& hash) const noexcept { return hash.low; }
};
