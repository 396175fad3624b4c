#pragma once

#include <unordered_map>

#include "hook/backend_api.h"
#include "recorder/writer.h"

namespace layerdiff {

// False for a dtype that the format lacks, and for a tensor that reaches outside its storage.
inline bool is_recordable(const LiveTensor& tensor) { return tensor.geometry.fits(tensor.storage.bytes); }

// What the recording knows about a storage besides its contents.
struct StorageFacts {
  ModuleId owner = 0;                                  // the module whose parameter or buffer lies in it
  std::vector<std::pair<ModuleId, int64_t>> declared;  // module and offset of each Parameter record so far
  const void* registered_as = nullptr;                 // the tensor that a torch::nn module holds it by
  int64_t derived_in_run = kNoRun;
};

struct ReadContext {
  int64_t run = kNoRun;
  bool is_weight = false;
};

// Turns live tensors into snapshots, and stores each piece of a storage when it is first read.
//
// A program can write through a pointer that no operator sees. So every read checks remembered contents:
// by a sample for weights and for what this run has already seen, and otherwise in full.
class StorageTracker {
 public:
  StorageTracker(StorageAccess& access, TraceWriter& writer) : access_(access), writer_(writer) {}
  ~StorageTracker();

  // Names the tensor without touching its values.
  Tensor refer(const LiveTensor& tensor);
  Tensor read(const LiveTensor& tensor, ReadContext context);
  // An operator wrote `region` of the tensor's storage.
  Tensor wrote(const LiveTensor& tensor, const Geometry& region, bool capture, int64_t run);

  void forget_contents(const LiveStorage& storage);
  void pointer_escaped(const LiveStorage& storage);
  StorageFacts& facts(const LiveStorage& storage) { return entry(storage).facts; }

 private:
  struct PieceState {
    bool captured = false;
    std::optional<Hash> hash;  // unknown after a patch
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
    std::vector<PieceState> pieces;
    StorageFacts facts;
  };

  Entry& entry(const LiveStorage& storage);
  void release_expired();
  void start_snapshot(Entry& state, const LiveStorage& storage, Snapshot snapshot);
  std::optional<Bytes> fetch(const LiveStorage& storage, ByteRange range);
  std::optional<Bytes> fetch_piece(const LiveStorage& storage, uint64_t index);
  bool has_changed(Entry& state, const LiveStorage& storage, uint64_t index, ReadContext context);
  void capture(Entry& state, const LiveTensor& tensor, ByteRange range, int64_t run);
  bool patch(Entry& state, const LiveTensor& tensor, const Geometry& region);

  StorageAccess& access_;
  TraceWriter& writer_;
  std::unordered_map<const void*, Entry> entries_;
  size_t entries_after_release_ = 0;
  uint64_t storage_count_ = 0;
  SnapshotId snapshot_count_ = 0;
  std::vector<std::byte> staging_;
};

}  // namespace layerdiff
