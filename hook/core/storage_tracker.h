#pragma once

#include <unordered_map>

#include "hook/core/staging.h"

namespace layerdiff {

// False for a dtype that the format lacks, and for a tensor that reaches outside its storage.
inline bool is_recordable(const LiveTensor& tensor) { return tensor.geometry.fits(tensor.storage.bytes); }

// What the recording knows about a storage besides its contents.
struct StorageFacts {
  ModuleId owner = 0;  // the module whose parameter or buffer lies in it
  bool holds_buffer = false;
  bool is_trained = false;                             // it has had a gradient
  std::vector<std::pair<ModuleId, int64_t>> declared;  // module and offset of each Parameter record so far
  const void* registered_as = nullptr;                 // the tensor that a torch::nn module holds it by
  int64_t derived_in_run = kNoRun;
};

struct ReadContext {
  int64_t run = kNoRun;
  bool is_weight = false;
  bool by_operator = true;  // a module may return a tensor that a collective is still writing
};

// Turns live tensors into snapshots, and stores each piece of a storage when it is first read.
//
// A program can write through a pointer that no operator sees. So every read checks remembered contents:
// by a sample for weights and for what this run has already seen, and otherwise in full. On a device, where a
// sample would cost a copy, those are taken on trust, and a buffer does not count as a weight.
class StorageTracker {
 public:
  StorageTracker(StorageAccess& access, TraceWriter& writer, Staging& staging)
      : access_(access), writer_(writer), staging_(staging) {}
  ~StorageTracker();

  // Names the tensor without touching its values.
  Tensor refer(const LiveTensor& tensor);
  Tensor read(const LiveTensor& tensor, ReadContext context);
  // For contiguous values that no tensor holds, and that nothing will read again.
  Tensor store(const Geometry& geometry, Bytes values);
  // An operator wrote `region` of the tensor's storage.
  Tensor wrote(const LiveTensor& tensor, const Geometry& region, bool capture, int64_t run);

  // An operator is about to write the storage.
  void prepare_write(const LiveStorage& storage);
  // One that does not read the tensor is. What it leaves alone may have changed since it was last read.
  void check_before_write(const LiveTensor& tensor, int64_t run);
  // An operator may write it, now or later, though its schema does not say so.
  void expect_silent_writes(const LiveStorage& storage);
  // A collective is writing the storage, until `work` expires or, with `needs_wait`, an operator reads it.
  void expect_values(const LiveStorage& storage, std::weak_ptr<const void> work, bool needs_wait);
  // A CUDA graph or a compiled kernel may write any activation from now on.
  void expect_unseen_kernels() { unseen_kernels_ = true; }

  bool knows(const void* storage) const { return entries_.contains(storage); }
  void forget_contents(const LiveStorage& storage);
  void forget_all_contents();
  void pointer_escaped(const LiveStorage& storage);
  StorageFacts& facts(const LiveStorage& storage) { return entry(storage).facts; }

 private:
  struct PieceState {
    bool captured = false;
    std::optional<Hash> hash;     // unknown after a patch
    Staging::LateHash late_hash;  // the same, for a device
    uint64_t sample = 0;
    int64_t checked_in_run = kNoRun;
  };

  struct Entry {
    uint64_t number = 0;
    SnapshotId snapshot = 0;
    const std::byte* data = nullptr;
    uint64_t bytes = 0;
    bool resizable = true;
    bool escaped = false;
    bool held = true;  // false for a dense value, whose identity may pass to another tensor
    bool awaits_wait = false;
    std::weak_ptr<const void> in_flight;
    std::shared_ptr<DeviceCopy> latest_copy;
    uint64_t last_used = 0;  // the count of storages at the time
    std::vector<PieceState> pieces;
    StorageFacts facts;

    void forget_contents();
  };

  Entry& entry(const LiveStorage& storage);
  void release_expired();
  // Makes it the storage's current one, and returns the record that the caller must add.
  Snapshot number_snapshot(Entry& state, const LiveStorage& storage, Snapshot snapshot);
  void start_snapshot(Entry& state, const LiveStorage& storage, Snapshot snapshot);
  bool is_trusted(const Entry& state, const LiveStorage& storage, const PieceState& piece,
                  ReadContext context) const;
  bool has_changed(Entry& state, const LiveStorage& storage, uint64_t index, ReadContext context);
  void check_contents(Entry& state, const LiveTensor& tensor, ReadContext context);
  void capture(Entry& state, const LiveTensor& tensor, ByteRange range, int64_t run);
  void recheck_on_device(Entry& state, const LiveTensor& tensor, ReadContext context);
  Staging::LateHash stage_piece(Entry& state, const LiveTensor& tensor, uint64_t index);
  bool patch_on_device(Entry& state, const LiveTensor& tensor, Snapshot snapshot);
  Tensor record_dense_value(const LiveTensor& tensor, bool was_written, int64_t run);
  bool patch(Entry& state, const LiveTensor& tensor, const Geometry& region);

  StorageAccess& access_;
  TraceWriter& writer_;
  Staging& staging_;
  std::unordered_map<const void*, Entry> entries_;
  size_t entries_after_release_ = 0;
  uint64_t storage_count_ = 0;
  SnapshotId snapshot_count_ = 0;
  uint64_t bytes_since_release_ = 0;
  bool unseen_kernels_ = false;
};

}  // namespace layerdiff
