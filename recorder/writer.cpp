#include "recorder/writer.h"

#include <sched.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "recorder/background_thread.h"
#include "recorder/chunk_sink.h"
#include "recorder/directory.h"
#include "recorder/error.h"
#include "recorder/wire.h"

namespace layerdiff {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t kDefaultMaxTraceBytes = uint64_t{16} << 30;
constexpr size_t kBatchRecordBytes = size_t{64} << 10;
constexpr size_t kBatchItems = 1024;
constexpr size_t kBatchBytes = kPieceBytes + 2 * kBatchRecordBytes + kBatchItems * sizeof(StoredItem);
constexpr size_t kSmallPieceBytes = size_t{16} << 10;
// How long a finished operator can wait in memory while the writer is idle.
constexpr auto kFlushInterval = 20ms;
constexpr uint64_t kTicksPerSurvey = 25;
constexpr auto kHastyPatience = 2s;

// One thread writes at a time, and compressing takes about as long as writing.
int worker_count() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? std::clamp(CPU_COUNT(&allowed) / 2, 1, 4) : 1;
}

}  // namespace

struct TraceWriter::Batch {
  std::vector<std::byte> contents;
  std::vector<StoredItem> items;
  bool compressed = false;  // whether `contents` holds frames already
  std::vector<std::byte> records;
  uint64_t number = 0;

  Bytes frames(Compressor& compressor, std::vector<std::byte>& scratch) {
    if (compressed) return contents;
    scratch.clear();
    Bytes rest = contents;
    for (StoredItem& item : items) {
      const size_t before = scratch.size();
      append_frame(compressor, rest.first(item.bytes), item.dtype, scratch);
      rest = rest.subspan(std::exchange(item.bytes, scratch.size() - before));
    }
    return scratch;
  }
};

TraceWriter::TraceWriter(const std::filesystem::path& trace, const std::string& recording,
                         WriterLimits limits)
    : limits_(limits),
      stored_small_(size_t{1} << 14),
      stored_large_(size_t{1} << 17),
      own_compressor_(std::make_unique<Compressor>()) {
  std::promise<void> opened;
  std::future<void> outcome = opened.get_future();
  thread_ = background_thread([this, trace, recording, opened = std::move(opened)]() mutable {
    // This thread only waits. It keeps the host's descriptors open, should it be the last to end.
    try {
      std::thread([&] { run(trace, recording, opened); }).join();
    } catch (const std::exception&) {
      opened.set_exception(std::current_exception());
    }
    done_ = true;
  });
  try {
    outcome.get();
  } catch (...) {
    thread_.join();
    throw;
  }
}

TraceWriter::~TraceWriter() { finish(); }

TraceWriter::Batch& TraceWriter::open_batch() {
  if (open_) return *open_;
  const uint64_t allowed = std::max<uint64_t>(2, limits_.max_queued_bytes / kBatchBytes);
  std::unique_lock lock(mutex_);
  batch_written_.wait(lock, [&] { return submitted_ - written_ < allowed || failed_; });
  if (spare_.empty()) {
    open_ = std::make_unique<Batch>();
    open_->contents.reserve(kPieceBytes);
  } else {
    open_ = std::move(spare_.back());  // the one most likely to be in a cache
    spare_.pop_back();
  }
  // A caller that is far ahead would soon have to wait, so it does the compressing, and saves the copy.
  open_->compressed = submitted_ - written_ >= allowed / 2;
  return *open_;
}

void TraceWriter::submit() {
  if (!open_) return;
  {
    const std::scoped_lock lock(mutex_);
    open_->number = submitted_;
    queue_.push_back(std::move(open_));
    ++submitted_;
  }
  work_ready_.notify_one();
}

void TraceWriter::add(const Record& record) {
  const std::scoped_lock lock(open_mutex_);
  if (closed_) return;
  if (is_resting_) wake();
  Batch& batch = open_batch();
  append_record(record, batch.records);
  if (batch.records.size() >= kBatchRecordBytes) submit();
}

void TraceWriter::store(const Hash& hash, Bytes contents, DType dtype) {
  const std::scoped_lock lock(open_mutex_);
  if (closed_ || !(contents.size() < kSmallPieceBytes ? stored_small_ : stored_large_).insert(hash)) return;
  if (open_ && open_->contents.size() + contents.size() > kPieceBytes) submit();
  Batch& batch = open_batch();
  const size_t before = batch.contents.size();
  if (batch.compressed) {
    append_frame(*own_compressor_, contents, dtype, batch.contents);
  } else {
    batch.contents.insert(batch.contents.end(), contents.begin(), contents.end());
  }
  batch.items.push_back({hash, batch.contents.size() - before, dtype});
  if (batch.items.size() == kBatchItems || batch.contents.size() > kPieceBytes * 3 / 4) submit();
}

void TraceWriter::flush() {
  {
    const std::scoped_lock lock(open_mutex_);
    submit();
  }
  wait_until_written();
}

void TraceWriter::wait_until_written() {
  std::unique_lock lock(mutex_);
  batch_written_.wait(lock, [this, wanted = submitted_.load()] { return written_ >= wanted || failed_; });
}

void TraceWriter::rest() {
  const std::scoped_lock lock(open_mutex_);
  if (closed_ || std::exchange(is_resting_, true)) return;
  append_record(End{}, open_batch().records);
  submit();
  wait_until_written();
}

// Were this to wait in the buffer, a kill would leave a trace that claims to be whole.
void TraceWriter::wake() {
  is_resting_ = false;
  append_record(End{kUnfinished}, open_batch().records);
  submit();
  wait_until_written();
}

void TraceWriter::close(const std::string& stopped_early) {
  if (closed_) return;
  append_record(End{stopped_early}, open_batch().records);
  submit();
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  work_ready_.notify_all();
}

void TraceWriter::abandon(const std::string& reason) {
  const std::scoped_lock open_lock(open_mutex_);
  {
    const std::scoped_lock lock(mutex_);
    if (!stop_reason_) stop_reason_ = reason;
  }
  close(reason);
}

void TraceWriter::finish(const std::string& stopped_early) {
  if (!thread_.joinable()) return;
  if (thread_.get_id() == std::this_thread::get_id()) return thread_.detach();  // it runs the exit handlers
  try {
    const std::scoped_lock lock(open_mutex_);
    close(stopped_early);
  } catch (const std::bad_alloc&) {
    fail("no memory");
  }
  thread_.join();
}

void TraceWriter::finish_in_haste(const char* stopped_early) noexcept {
  hasty_end_ = stopped_early;
  // The interrupted code may hold a lock that the writer needs, such as malloc's.
  for (auto stalled = 0ms; !done_ && stalled < kHastyPatience;) {
    const uint64_t before = written_;
    std::this_thread::sleep_for(1ms);
    stalled = written_ == before ? stalled + 1ms : 0ms;
  }
}

std::optional<std::string> TraceWriter::stop_reason() {
  const std::scoped_lock lock(mutex_);
  return stop_reason_;
}

void TraceWriter::fail(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  if (!stop_reason_) stop_reason_ = reason;
  closed_ = failed_ = true;
  work_ready_.notify_all();
  batch_written_.notify_all();
}

// A caller that holds the lock may be waiting for this thread, and will submit the batch in time itself.
void TraceWriter::submit_if_idle() {
  if (limits_.private_descriptors && ++idle_ticks_ % kTicksPerSurvey == 0 &&
      only_background_threads_are_left()) {
    hasty_end_ = "";
  }
  const std::unique_lock lock(open_mutex_, std::try_to_lock);
  if (!lock) return;
  const char* end = hasty_end_;
  if (end != nullptr && submitted_ == written_) return close(end);
  submit();
}

std::unique_ptr<TraceWriter::Batch> TraceWriter::next_batch(bool keeps_time) {
  std::unique_lock lock(mutex_);
  while (queue_.empty() && !closed_) {
    if (!keeps_time) {
      work_ready_.wait(lock);
    } else if (work_ready_.wait_for(lock, kFlushInterval) == std::cv_status::timeout) {
      lock.unlock();
      submit_if_idle();
      lock.lock();
    }
  }
  if (queue_.empty() || failed_) return nullptr;
  std::unique_ptr<Batch> batch = std::move(queue_.front());
  queue_.pop_front();
  return batch;
}

void TraceWriter::write_in_turn(ChunkSink& sink, const Batch& batch, Bytes frames) {
  {
    std::unique_lock lock(mutex_);
    batch_written_.wait(lock, [&] { return written_ == batch.number || failed_; });
    if (failed_) return;
  }
  if (sink.size_after(frames, batch.items, batch.records) <= limits_.max_trace_bytes) {
    return sink.write(frames, batch.items, batch.records);
  }
  const std::string reason = "the trace reached its size cap of " + std::to_string(limits_.max_trace_bytes) +
                             " bytes; raise it with --max-size or LAYERDIFF_MAX_SIZE";
  std::vector<std::byte> end;
  append_record(End{reason}, end);
  sink.write({}, {}, end);
  fail(reason);
}

void TraceWriter::work(ChunkSink& sink, bool keeps_time) try {
  Compressor compressor;
  std::vector<std::byte> scratch;
  while (auto batch = next_batch(keeps_time)) {
    write_in_turn(sink, *batch, batch->frames(compressor, scratch));
    batch->contents.clear();
    batch->items.clear();
    batch->records.clear();
    const std::scoped_lock lock(mutex_);
    spare_.push_back(std::move(batch));
    ++written_;
    batch_written_.notify_all();
  }
} catch (const std::exception& error) {
  fail(error.what());
}

void TraceWriter::run(const std::filesystem::path& trace, const std::string& recording,
                      std::promise<void>& opened) {
  if (limits_.private_descriptors) leave_descriptor_table();
  std::optional<ChunkSink> sink;
  try {
    sink.emplace(create_process_directory(trace, recording));
    if (limits_.max_trace_bytes == 0) {
      limits_.max_trace_bytes =
          std::min<uint64_t>(kDefaultMaxTraceBytes, std::filesystem::space(trace).available / 2);
    }
  } catch (const std::exception&) {
    opened.set_exception(std::current_exception());
    return;
  }
  opened.set_value();

  std::vector<std::jthread> helpers;
  try {
    for (int left = limits_.threads > 0 ? limits_.threads : worker_count(); left > 1; --left)
      helpers.emplace_back([&] { work(*sink, false); });
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): one thread is enough
  }
  work(*sink, true);
}

}  // namespace layerdiff
