// XXH3 as compiled for AVX2, which doubles its speed. Only for a processor that has it.
#pragma once

#include "recorder/hash.h"

namespace layerdiff {

Hash content_hash_avx2(const void* data, size_t size);
uint64_t checksum_avx2(const void* data, size_t size, uint64_t seed);

}  // namespace layerdiff
