#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>

#include "device.h"

namespace standin {
namespace {

constexpr size_t kArenaBytes = size_t{1} << 35;
constexpr size_t kSmallestBlock = 512;

enum Arena : uint8_t { kAddresses, kAhead, kLanded, kPinned, kArenas };

std::byte* start_of(Arena arena) {
  static std::byte* const start = [] {
    void* mapped = mmap(nullptr, kArenas * kArenaBytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    TORCH_CHECK(mapped != MAP_FAILED && mprotect(mapped, kArenaBytes, PROT_NONE) == 0, "cannot map memory");
    return static_cast<std::byte*>(mapped);
  }();
  return start + arena * kArenaBytes;
}

// A freed block goes at once to the next request from its stream, whatever is still pending on it.
template <Arena kArena>
class CachingAllocator final : public c10::Allocator {
 public:
  static CachingAllocator& instance() {
    static auto* const allocator = new CachingAllocator;
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    const Pool pool{kArena == kPinned ? 0 : current_stream(), std::bit_ceil(std::max(bytes, kSmallestBlock))};
    const std::scoped_lock lock(mutex_);
    std::vector<void*>& spare = spare_[pool];
    if (spare.empty()) {
      TORCH_CHECK(taken_ + pool.second <= kArenaBytes, "out of memory");
      spare.push_back(start_of(kArena) + std::exchange(taken_, taken_ + pool.second));
      pools_[spare.back()] = pool;
    }
    void* block = spare.back();
    spare.pop_back();
    return {block, block, release, kArena == kPinned ? c10::Device(c10::kCPU) : c10::Device(kType, 0)};
  }

  void copy_data(void*, const void*, size_t) const override { TORCH_CHECK(false, "not implemented"); }

 private:
  using Pool = std::pair<int, size_t>;  // a stream and a size

  static void release(void* block) {
    CachingAllocator& self = instance();
    const std::scoped_lock lock(self.mutex_);
    self.spare_[self.pools_.at(block)].push_back(block);
  }

  std::mutex mutex_;
  size_t taken_ = 0;
  std::map<Pool, std::vector<void*>> spare_;
  std::map<void*, Pool> pools_;
};

void* in_arena(Arena arena, const void* address) {
  return start_of(arena) + (static_cast<const std::byte*>(address) - start_of(kAddresses));
}

}  // namespace

c10::Allocator* device_allocator() { return &CachingAllocator<kAddresses>::instance(); }
c10::Allocator* pinned_allocator() { return &CachingAllocator<kPinned>::instance(); }
bool is_pinned(const void* address) { return address >= start_of(kPinned) && address < start_of(kArenas); }
void* ahead(const void* address) { return in_arena(kAhead, address); }
void* landed(const void* address) { return in_arena(kLanded, address); }

}  // namespace standin
