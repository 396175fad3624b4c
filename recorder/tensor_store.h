#pragma once

#include <list>
#include <memory>
#include <optional>

#include "recorder/file.h"
#include "recorder/reader.h"

namespace layerdiff {

// Reads tensors' values back from a sub-trace.
class TensorStore {
 public:
  explicit TensorStore(const ProcessTrace& trace) : trace_(trace) {}

  // Whether the values were recorded. They may still turn out to be damaged.
  bool has(const Tensor& tensor) const;

  // Equal for tensors with equal contents in the same layout, and found without reading them.
  // Empty unless the tensor spans its whole, unpatched storage.
  std::optional<Hash> storage_hash(const Tensor& tensor) const;

  // Writes the stored elements in logical order. Throws DamagedTrace, also for values that were not recorded.
  void read(const Tensor& tensor, std::byte* dense);

 private:
  using Contents = std::shared_ptr<const std::vector<std::byte>>;

  // How to rebuild one piece: a stored piece, then patches from newest to oldest.
  struct Recipe {
    Hash hash;
    std::vector<SnapshotId> patches;
  };

  std::optional<Recipe> recipe(SnapshotId snapshot, uint64_t piece) const;
  void read_range(SnapshotId snapshot, ByteRange range, std::byte* into);
  void apply_patch(const StoredSnapshot& snapshot, ByteRange range, std::byte* into);
  Contents load(const Hash& hash, uint64_t expected_bytes);

  const ProcessTrace& trace_;
  std::map<uint32_t, File> chunks_;
  std::list<std::pair<Hash, Contents>> recent_;  // most recently used first
  std::unordered_map<Hash, decltype(recent_)::iterator> recent_by_hash_;
  uint64_t recent_bytes_ = 0;
};

}  // namespace layerdiff
