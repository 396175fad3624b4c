#pragma once

#include <condition_variable>
#include <deque>
#include <filesystem>
#include <future>
#include <mutex>
#include <optional>
#include <thread>
#include <unordered_set>

#include "recorder/records.h"

namespace layerdiff {

struct WriterLimits {
  uint64_t max_trace_bytes = 0;  // 0: 16 GiB or half the free space, whichever is less
  uint64_t max_queued_bytes = uint64_t{128} << 20;
};

// Writes one process's sub-trace from a background thread. Callers serialise their calls.
// Once the disk fails or the size cap is reached, calls do nothing and stop_reason() says why.
class TraceWriter {
 public:
  // Throws Error if the directory cannot be used.
  TraceWriter(const std::filesystem::path& trace, const std::string& recording, WriterLimits limits);
  ~TraceWriter();

  void add(const Record& record);
  // Stores at most kPieceBytes, unless equal contents are stored already. Waits while the queue is full.
  void store(const Hash& hash, Bytes contents, DType dtype);
  // Ends the trace, and returns when all of it is written.
  void finish(const std::string& stopped_early = {});

  std::optional<std::string> stop_reason();

 private:
  // Tensor contents, or with no hash a run of whole records.
  struct Job {
    std::vector<std::byte> bytes;
    std::optional<Hash> hash;
    DType dtype = DType::kUInt8;
  };

  void work(const std::filesystem::path& trace, const std::string& recording, std::promise<void>& opened);
  std::optional<Job> next_job(std::vector<std::byte> spent);
  void queue_records();
  void wait_for_room(std::unique_lock<std::mutex>& lock);

  const WriterLimits limits_;
  std::unordered_set<Hash> stored_;

  std::mutex mutex_;
  std::condition_variable work_ready_, room_ready_;
  std::deque<Job> queue_;
  std::vector<std::byte> records_;
  std::vector<std::vector<std::byte>> spare_pieces_;  // reused, since fresh pages cost more than the copy
  uint64_t queued_bytes_ = 0;
  bool finishing_ = false;
  std::optional<std::string> stop_reason_;
  std::thread thread_;
};

}  // namespace layerdiff
