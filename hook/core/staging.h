#pragma once

#include <chrono>
#include <functional>
#include <map>

#include "hook/backend_api.h"
#include "recorder/writer.h"

namespace layerdiff {

// The way from the tracker to the writer. Until a device tensor is copied, records pass straight through.
// From then on they queue behind the copies that they depend on, and a thread collects each copy as it lands,
// so the program waits only when the pool of pinned memory is full. Callers serialise their calls.
class Staging {
 public:
  // Of contents that are still on their way. Only the collecting thread reads it.
  using LateHash = std::shared_ptr<Hash>;
  struct Recheck {
    LateHash before;  // null if unknown
    LateHash now;
  };

  // The recording ends if the program has waited `patience` for one copy.
  Staging(StorageAccess& access, TraceWriter& writer, uint64_t buffer_bytes,
          std::chrono::milliseconds patience = std::chrono::minutes(2));
  ~Staging();

  void add(Record record);
  // Stores the region's elements, at most kPieceBytes, as they are after the work that is on the current
  // stream and after `latest`. This copy then becomes `latest`.
  LateHash store(const LiveStorage& storage, const Geometry& region, DType dtype,
                 std::shared_ptr<DeviceCopy>& latest);
  void add_piece(SnapshotId snapshot, int64_t index, const LateHash& hash);
  // Adds snapshot `id`. If nothing turns out to have changed, later records name its base in its place.
  void add_if_changed(Snapshot snapshot, SnapshotId id, std::vector<Recheck> pieces);

  bool has_device() const { return collector_.joinable(); }
  // Returns when the writer has everything.
  void drain();
  // Safe in a signal handler.
  uint64_t backlog() const { return backlog_; }

 private:
  void push(std::function<void()> task);
  void wait_until(std::unique_lock<std::mutex>& lock, const std::function<bool()>& ready);
  void fail(const std::string& reason);
  void collect();
  void forward(Record record);

  StorageAccess& access_;
  TraceWriter& writer_;
  const uint64_t pool_bytes_;
  const std::chrono::milliseconds patience_;
  std::unique_ptr<HostMemory> pool_;
  uint64_t pool_taken_ = 0;  // like pool_freed_, a position in the pool that never wraps

  std::mutex mutex_;
  std::condition_variable task_ready_, task_done_;
  std::deque<std::function<void()>> tasks_;
  uint64_t pool_freed_ = 0;
  bool closing_ = false;
  std::atomic<uint64_t> backlog_{0};
  std::atomic<bool> failed_{false};

  std::map<SnapshotId, SnapshotId> unchanged_;  // the collector's own
  std::thread collector_;
};

}  // namespace layerdiff
