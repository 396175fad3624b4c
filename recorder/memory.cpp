#include "recorder/memory.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <string>

#include "recorder/error.h"

namespace layerdiff {

uint64_t allowed_memory() {
  static const uint64_t allowed = [] {
    uint64_t least = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
    for (const int resource : {RLIMIT_AS, RLIMIT_DATA}) {
      if (rlimit limit{}; getrlimit(resource, &limit) == 0) least = std::min<uint64_t>(least, limit.rlim_cur);
    }
    if (uint64_t limit = 0; std::ifstream("/sys/fs/cgroup/memory.max") >> limit)
      least = std::min(least, limit);
    return least;
  }();
  return allowed;
}

std::shared_ptr<std::byte> allocate_values(uint64_t bytes) {
  // Faulting in small pages takes longer than decompressing into them.
  constexpr uint64_t kHugePage = uint64_t{2} << 20, kCacheLine = 64;
  const bool is_large = bytes >= 8 * kHugePage;
  const uint64_t alignment = is_large ? kHugePage : kCacheLine;
  // Aligned here, since glibc's memalign never fits a request into the hole that an equal one has left.
  size_t room = bytes + alignment;
  const std::shared_ptr<void> block(std::malloc(room), std::free);
  if (!block) throw Error("there is not enough memory for a tensor of " + std::to_string(bytes) + " bytes");
  void* values = block.get();
  std::align(alignment, bytes, values, room);
  if (is_large) madvise(values, bytes, MADV_HUGEPAGE);
  return {block, static_cast<std::byte*>(values)};
}

}  // namespace layerdiff
