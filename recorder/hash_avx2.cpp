// Compiled with -mavx2, so it must use no inline function that other units share.
#include "recorder/hash_avx2.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace layerdiff {

Hash content_hash_avx2(const void* data, size_t size) {
  const XXH128_hash_t hash = XXH3_128bits(data, size);
  return {hash.low64, hash.high64};
}

uint64_t checksum_avx2(const void* data, size_t size, uint64_t seed) {
  return XXH3_64bits_withSeed(data, size, seed);
}

}  // namespace layerdiff
