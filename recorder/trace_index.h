// A process's records, of which any stretch can be read without holding the others.
#pragma once

#include <deque>

#include "recorder/blob_store.h"

namespace layerdiff {

// Some events, after the parameters and settings that were in force. Its snapshots are numbered anew, and
// its contents have to be borrowed.
struct Excerpt {
  ProcessTrace trace;
  size_t carried = 0;                  // how many of its events came earlier
  std::vector<SnapshotId> read_later;  // by an operator after its end
};

// Events go by their position, from 0.
class TraceIndex {
 public:
  // Throws Error unless the records are intact.
  explicit TraceIndex(const std::filesystem::path& directory);
  TraceIndex(const TraceIndex&) = delete;

  // All but the events and snapshots.
  const ProcessTrace& outline() const { return outline_; }
  BlobStore& blobs() const { return *blobs_; }
  size_t event_count() const { return event_count_; }
  bool has_runs() const { return has_runs_; }
  // Excerpts leave out the Quantization records.
  bool is_quantized() const { return is_quantized_; }
  size_t first_run_event() const { return calls_.empty() ? 0 : calls_.begin()->first; }
  // Whether it computes on a run's results after two later runs have begun.
  bool processes_late() const { return processes_late_; }

  // The position after each training step, and whether any of them updates a parameter.
  const std::vector<size_t>& step_ends() const { return step_ends_; }
  bool has_updates() const { return has_updates_; }

  // The first position from this one on that lies inside no run.
  size_t boundary(size_t position) const;
  // Throws DamagedTrace.
  Excerpt excerpt(size_t begin, size_t end) const;

 private:
  class Builder;
  struct Entry {
    uint64_t record = 0;  // where it starts in `encoded_`
    uint32_t last_reader = 0;
    uint32_t run = 0;  // the latest that it derives from, counted from 1
  };

  std::vector<Record> events_between(size_t begin, size_t end) const;
  Snapshot snapshot(SnapshotId id) const;

  ProcessTrace outline_;
  std::unique_ptr<BlobStore> blobs_;
  size_t event_count_ = 0;
  bool has_runs_ = false, processes_late_ = false, has_updates_ = false, is_quantized_ = false;
  std::vector<size_t> step_ends_;
  std::map<size_t, uint64_t> frames_;               // offsets, by their first event
  std::map<size_t, size_t> calls_;                  // the first and last events of those that overlap
  std::vector<std::pair<size_t, Record>> lasting_;  // parameters and settings
  std::deque<Entry> snapshots_{1};
  std::vector<std::byte> encoded_;
  std::deque<Piece> pieces_;  // by snapshot
};

}  // namespace layerdiff
