#pragma once

#include <cstdint>

namespace layerdiff {

// Folds one more word into a key. The addresses that go in differ in few bits, so it spreads them.
constexpr uint64_t mix(uint64_t key, uint64_t word) {
  key = (key ^ word) * 0x9e3779b97f4a7c15;
  key = (key ^ (key >> 32)) * 0x9e3779b97f4a7c15;
  return key ^ (key >> 29);
}

}  // namespace layerdiff
