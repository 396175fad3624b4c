#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "recorder/hash.h"

namespace layerdiff {

// A set of fixed size, which forgets the hashes that it has gone longest without seeing.
class RecentHashes {
 public:
  explicit RecentHashes(size_t capacity) : buckets_(capacity / kWays) {}

  // Returns whether the hash is new.
  bool insert(const Hash& hash) {
    Bucket& bucket = buckets_[hash.low % buckets_.size()];
    auto* const found = std::find(bucket.hashes.begin(), bucket.hashes.end() - 1, hash);
    const bool is_new = *found != hash || hash == Hash{};
    std::copy_backward(bucket.hashes.begin(), found, found + 1);
    bucket.hashes.front() = hash;
    return is_new;
  }

 private:
  static constexpr size_t kWays = 4;
  struct alignas(kWays * sizeof(Hash)) Bucket {
    std::array<Hash, kWays> hashes;
  };

  std::vector<Bucket> buckets_;
};

}  // namespace layerdiff
