#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <filesystem>
#include <future>
#include <mutex>
#include <optional>
#include <thread>

#include "recorder/recent_hashes.h"
#include "recorder/records.h"

namespace layerdiff {

class ChunkSink;
class Compressor;

struct WriterLimits {
  uint64_t max_trace_bytes = 0;  // 0: 16 GiB or half the free space, whichever is less
  uint64_t max_queued_bytes = uint64_t{64} << 20;
  // Keeps the files out of the process's descriptor table, where a host could close or replace them.
  bool private_descriptors = false;
  int threads = 0;  // 0: by the number of cores
};

// Writes one process's sub-trace. Its threads compress in parallel, and write in the order of the calls.
// Once the disk fails or the size cap is reached, calls do nothing and stop_reason() says why.
class TraceWriter {
 public:
  // Throws Error if the directory cannot be used.
  TraceWriter(const std::filesystem::path& trace, const std::string& recording, WriterLimits limits);
  ~TraceWriter();

  // Any thread may call these five. All wait while the buffer is full.
  void add(const Record& record);
  // Stores at most kPieceBytes, unless equal contents are known to be stored already.
  void store(const Hash& hash, Bytes contents, DType dtype);
  // Returns when the system has all that was added, so that it outlives the process.
  void flush();
  // The same, and the trace is whole until more is added.
  void rest();
  // Ends the trace early, after what was added so far.
  void abandon(const std::string& reason);

  // Ends the trace, and returns when all of it is written.
  void finish(const std::string& stopped_early = {});
  // The same for a signal handler. It takes no lock, and returns early if the writing stalls.
  void finish_in_haste(const char* stopped_early) noexcept;

  bool is_open() const { return !closed_; }
  std::optional<std::string> stop_reason();

 private:
  struct Batch;

  // These need open_mutex_.
  Batch& open_batch();
  void submit();
  void wake();
  void close(const std::string& stopped_early);

  void wait_until_written();
  void run(const std::filesystem::path& trace, const std::string& recording, std::promise<void>& opened);
  void work(ChunkSink& sink, bool keeps_time);
  std::unique_ptr<Batch> next_batch(bool keeps_time);
  void submit_if_idle();
  void write_in_turn(ChunkSink& sink, const Batch& batch, Bytes frames);
  void fail(const std::string& reason);

  WriterLimits limits_;

  std::mutex open_mutex_;  // before mutex_
  std::unique_ptr<Batch> open_;
  RecentHashes stored_small_, stored_large_;  // apart, so that many scalars do not displace the weights
  bool is_resting_ = false;
  std::unique_ptr<Compressor> own_compressor_;

  std::mutex mutex_;
  std::condition_variable work_ready_, batch_written_;
  std::deque<std::unique_ptr<Batch>> queue_;
  std::vector<std::unique_ptr<Batch>> spare_;  // reused, since fresh pages cost more than the copy
  std::optional<std::string> stop_reason_;
  bool failed_ = false;
  std::atomic<uint64_t> submitted_{0}, written_{0};

  std::atomic<bool> closed_{false}, done_{false};
  std::atomic<const char*> hasty_end_{nullptr};
  uint64_t idle_ticks_ = 0;
  std::thread thread_;
};

}  // namespace layerdiff
