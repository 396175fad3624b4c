#pragma once

#include <random>
#include <vector>

namespace layerdiff {

// Noise in which a share of the 8-byte words is zero.
inline std::vector<std::byte> random_bytes(std::mt19937& random, size_t size, double zero_share) {
  std::vector<std::byte> bytes(size);
  bool zero = false;
  for (size_t i = 0; i < size; ++i) {
    if (i % 8 == 0) zero = std::bernoulli_distribution(zero_share)(random);
    bytes[i] = zero ? std::byte{0} : static_cast<std::byte>(random());
  }
  return bytes;
}

}  // namespace layerdiff
