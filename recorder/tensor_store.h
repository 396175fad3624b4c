#pragma once

#include <memory>
#include <optional>

#include "recorder/reader.h"

namespace layerdiff {

class BlobStore;

// Reads tensors' values back from a sub-trace. Any thread may use it.
class TensorStore {
 public:
  explicit TensorStore(const ProcessTrace& trace);
  ~TensorStore();

  const ProcessTrace& trace() const { return trace_; }
  BlobStore& blobs() const { return *blobs_; }

  // The hashes of all that the tensor is rebuilt from, whether that is held or not.
  std::vector<Hash> blocks(const Tensor& tensor) const;

  // Whether the values were recorded, and are within the limits. They may still turn out to be damaged.
  bool has(const Tensor& tensor) const;

  // Equal for tensors with equal contents in the same layout, and found without reading them.
  // Empty unless the tensor spans its whole, unpatched storage.
  std::optional<Hash> storage_hash(const Tensor& tensor) const;

  // Tensors with one fingerprint have the same elements in the same order. Empty if they were not recorded.
  std::optional<Hash> fingerprint(const Tensor& tensor) const;

  // The next three throw DamagedTrace, also for values that were not recorded.
  // Writes the stored elements in logical order.
  void read(const Tensor& tensor, std::byte* dense) const;
  void read_range(SnapshotId snapshot, ByteRange range, std::byte* into) const;
  // Verifies the values' checksums and decompresses nothing. False may also mean "cannot tell".
  bool known_finite(const Tensor& tensor) const;

  // The first damage that any read has met, or nothing.
  std::string damage() const;
  // The same, after verifying the checksums of all that has not been read.
  std::string find_damage() const;

 private:
  // How to rebuild one piece: a stored piece, then patches from newest to oldest.
  struct Recipe {
    Hash hash;
    std::vector<const StoredSnapshot*> patches;
  };

  std::optional<Recipe> recipe(SnapshotId snapshot, uint64_t piece) const;
  // One for each piece that the tensor touches.
  std::optional<std::vector<Recipe>> recipes(const Tensor& tensor) const;
  void read_piece(SnapshotId snapshot, uint64_t piece, ByteRange range, std::byte* into) const;

  const ProcessTrace& trace_;
  std::unique_ptr<BlobStore> blobs_;
};

}  // namespace layerdiff
