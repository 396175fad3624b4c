#include "recorder/writer.h"

#include <algorithm>
#include <chrono>
#include <csignal>
#include <utility>

#include "recorder/chunk_sink.h"
#include "recorder/directory.h"
#include "recorder/error.h"
#include "recorder/wire.h"

namespace layerdiff {
namespace {

constexpr uint64_t kDefaultMaxTraceBytes = uint64_t{16} << 30;
constexpr size_t kRecordBatchBytes = size_t{64} << 10;
constexpr size_t kPooledPieceBytes = kPieceBytes / 4;
// How long a finished operator can wait in memory while the writer is idle.
constexpr auto kFlushInterval = std::chrono::milliseconds(20);

// A thread started meanwhile inherits the mask: it takes none of the host's signals, nor dies of SIGXFSZ.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

 private:
  sigset_t previous_{};
};

}  // namespace

TraceWriter::TraceWriter(const std::filesystem::path& trace, const std::string& recording,
                         WriterLimits limits)
    : limits_(limits) {
  std::promise<void> opened;
  std::future<void> outcome = opened.get_future();
  {
    const SignalsBlocked blocked;
    thread_ = std::thread(
        [this, trace, recording, opened = std::move(opened)]() mutable { work(trace, recording, opened); });
  }
  try {
    outcome.get();
  } catch (...) {
    thread_.join();
    throw;
  }
}

TraceWriter::~TraceWriter() { finish(); }

void TraceWriter::add(const Record& record) {
  std::unique_lock lock(mutex_);
  if (stop_reason_ || finishing_) return;
  append_record(record, records_);
  if (records_.size() < kRecordBatchBytes) return;
  queue_records();
  work_ready_.notify_one();
  wait_for_room(lock);
}

void TraceWriter::store(const Hash& hash, Bytes contents, DType dtype) {
  if (!stored_.insert(hash).second) return;
  Job job{{}, hash, dtype};
  std::unique_lock lock(mutex_);
  wait_for_room(lock);
  if (stop_reason_ || finishing_) return;
  if (contents.size() >= kPooledPieceBytes) {
    if (!spare_pieces_.empty()) {
      job.bytes = std::move(spare_pieces_.back());
      spare_pieces_.pop_back();
    }
    job.bytes.reserve(kPieceBytes);
  }
  lock.unlock();
  job.bytes.assign(contents.begin(), contents.end());
  lock.lock();
  // Keeps the records close behind the contents, so that a trace cut short can name most of what it holds.
  if (contents.size() >= kPooledPieceBytes) queue_records();
  queued_bytes_ += job.bytes.capacity() + sizeof job;
  queue_.push_back(std::move(job));
  // Waking the writer costs more than recording a small tensor; it comes by on its own.
  if (queued_bytes_ >= std::min(kPieceBytes, limits_.max_queued_bytes)) work_ready_.notify_one();
}

void TraceWriter::finish(const std::string& stopped_early) {
  if (!thread_.joinable()) return;
  {
    const std::scoped_lock lock(mutex_);
    append_record(End{stopped_early}, records_);
    finishing_ = true;
  }
  work_ready_.notify_one();
  thread_.join();
}

std::optional<std::string> TraceWriter::stop_reason() {
  const std::scoped_lock lock(mutex_);
  return stop_reason_;
}

void TraceWriter::queue_records() {
  if (records_.empty()) return;
  queued_bytes_ += records_.capacity() + sizeof(Job);
  queue_.push_back({std::exchange(records_, {}), std::nullopt});
}

void TraceWriter::wait_for_room(std::unique_lock<std::mutex>& lock) {
  room_ready_.wait(lock, [this] { return queued_bytes_ < limits_.max_queued_bytes || stop_reason_; });
}

std::optional<TraceWriter::Job> TraceWriter::next_job(std::vector<std::byte> spent) {
  std::unique_lock lock(mutex_);
  if (spent.capacity() == kPieceBytes) spare_pieces_.push_back(std::move(spent));
  while (queue_.empty()) {
    if (!finishing_) work_ready_.wait_for(lock, kFlushInterval);
    queue_records();
    if (finishing_ && queue_.empty()) return std::nullopt;
  }
  Job job = std::move(queue_.front());
  queue_.pop_front();
  queued_bytes_ -= job.bytes.capacity() + sizeof job;
  room_ready_.notify_all();
  return job;
}

void TraceWriter::work(const std::filesystem::path& trace, const std::string& recording,
                       std::promise<void>& opened) {
  std::optional<ChunkSink> sink;
  uint64_t cap = limits_.max_trace_bytes;
  try {
    sink.emplace(create_process_directory(trace, recording));
    if (cap == 0)
      cap = std::min<uint64_t>(kDefaultMaxTraceBytes, std::filesystem::space(trace).available / 2);
    opened.set_value();
  } catch (const std::exception&) {
    opened.set_exception(std::current_exception());
    return;
  }

  try {
    for (auto job = next_job({}); job; job = next_job(std::move(job->bytes))) {
      if (sink->bytes_written() + job->bytes.size() > cap) {
        const std::string reason = "the trace reached its size cap of " + std::to_string(cap) +
                                   " bytes; raise it with --max-size or LAYERDIFF_MAX_SIZE";
        std::vector<std::byte> end;
        append_record(End{reason}, end);
        sink->write_records(end);
        throw Error(reason);
      }
      if (job->hash) {
        sink->write_contents(*job->hash, job->bytes, job->dtype);
      } else {
        sink->write_records(job->bytes);
      }
    }
  } catch (const std::exception& error) {
    const std::scoped_lock lock(mutex_);
    stop_reason_ = error.what();
    queue_.clear();
    spare_pieces_.clear();
    room_ready_.notify_all();
  }
}

}  // namespace layerdiff
