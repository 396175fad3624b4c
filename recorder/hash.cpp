#include "recorder/hash.h"

#include "recorder/hash_avx2.h"
#include "recorder/instructions.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace layerdiff {

Hash content_hash(Bytes bytes) {
  if (best_instructions() == Instructions::kAvx2) return content_hash_avx2(bytes.data(), bytes.size());
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.low64, hash.high64};
}

uint64_t checksum(Bytes bytes, uint64_t seed) {
  if (best_instructions() == Instructions::kAvx2) return checksum_avx2(bytes.data(), bytes.size(), seed);
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

}  // namespace layerdiff
