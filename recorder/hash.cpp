#include "recorder/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace layerdiff {

Hash content_hash(Bytes bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.low64, hash.high64};
}

uint64_t checksum(Bytes bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

}  // namespace layerdiff
