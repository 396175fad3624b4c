#pragma once

#include <memory>

#include "recorder/frame.h"
#include "recorder/payload.h"
#include "recorder/reader.h"
#include "recorder/recent_cache.h"

namespace layerdiff {

// The contents in a sub-trace's chunk files, by hash. Any thread may use it.
// What finds damage throws DamagedTrace, and the first is remembered.
class BlobStore {
 public:
  using Contents = std::shared_ptr<const std::vector<std::byte>>;

  explicit BlobStore(const ProcessTrace& trace);

  // Neither of these two may overlap with another thread's use.
  // What this store lacks is then read from that one.
  void borrow_from(BlobStore& lender) { lender_ = &lender; }
  // Contents that were computed again, and so have that hash only but for rounding. A temporary file has
  // them.
  void stand_in(const Hash& hash, Bytes contents);

  bool holds(const Hash& hash) const;
  void read(const Hash& hash, std::span<std::byte> into);
  // For contents of which other parts will be wanted soon.
  Contents read_and_keep(const Hash& hash, uint64_t size);

  // Neither decompresses anything, and each checksum is verified only once.
  bool known_finite(const Hash& hash, DType dtype);
  void verify_all();

  std::string damage() const;

 private:
  struct Verified {
    Codec codec = Codec::kRaw;
    std::array<std::byte, sizeof(PlanesHeader)> opening{};
    bool is_known = false;
  };

  // Returns what it remembers of the frame.
  Verified visit_frame(const Hash& hash, const std::function<void(const StoredFrame&)>& visit);
  Verified verified(const Hash& hash);
  bool is_borrowed(const Hash& hash) const;
  const File& chunk(uint32_t number);
  [[noreturn]] void fail(const std::string& message);

  const ProcessTrace& trace_;
  RecentCache<Contents> recent_;
  mutable std::mutex mutex_;
  std::map<uint32_t, File> chunks_;
  std::vector<Verified> verified_;  // for each of the trace's blobs
  BlobStore* lender_ = nullptr;
  std::optional<File> stand_ins_;
  std::unordered_map<Hash, ByteRange> stand_in_ranges_;
  std::string damage_;
};

}  // namespace layerdiff
