#include "hook/core/staging.h"

#include <algorithm>
#include <bit>

#include "recorder/background_thread.h"

namespace layerdiff {
namespace {

constexpr uint64_t kMaxBacklog = 4096;
constexpr uint64_t kAlignment = 64;
// A record that names an older one gets a snapshot with the same values.
constexpr size_t kUnchangedKept = size_t{1} << 14;
constexpr auto kPollInterval = std::chrono::microseconds(50);

// Replaces the snapshot numbers in a record.
struct Renumber {
  const std::map<SnapshotId, SnapshotId>& replacements;

  void operator()(auto&... fields) { (apply(fields), ...); }

  void replace(SnapshotId& id) const {
    if (const auto found = replacements.find(id); found != replacements.end()) id = found->second;
  }

  template <typename T>
  void apply(T& field) {
    if constexpr (requires { field.snapshot; }) {
      replace(field.snapshot);
    } else if constexpr (std::is_same_v<T, Snapshot>) {
      replace(field.base);
    } else if constexpr (requires { field.fields(*this); }) {
      field.fields(*this);
    } else if constexpr (requires { field.front().fields(*this); }) {
      for (auto& item : field) apply(item);
    }
  }
};

}  // namespace

// LibTorch's allocator rounds pinned memory up to a power of two.
Staging::Staging(StorageAccess& access, TraceWriter& writer, uint64_t buffer_bytes,
                 std::chrono::milliseconds patience)
    : access_(access),
      writer_(writer),
      pool_bytes_(std::bit_floor(std::max(buffer_bytes, 2 * kPieceBytes))),
      patience_(patience) {}

Staging::~Staging() {
  if (!collector_.joinable()) return;
  drain();
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  task_ready_.notify_one();
  collector_.join();
  if (failed_) std::ignore = pool_.release();  // copies may yet land in it
}

void Staging::add(Record record) {
  if (!has_device()) return writer_.add(record);
  push([this, record = std::move(record)]() mutable { forward(std::move(record)); });
}

Staging::LateHash Staging::store(const LiveStorage& storage, const Geometry& region, DType dtype,
                                 std::shared_ptr<DeviceCopy>& latest) {
  if (!pool_) pool_ = access_.allocate_pinned(storage, pool_bytes_);
  if (!collector_.joinable()) collector_ = background_thread([this] { collect(); });

  const uint64_t size = region.dense_bytes();
  if (const uint64_t left = pool_bytes_ - pool_taken_ % pool_bytes_; size > left) pool_taken_ += left;
  const std::span<std::byte> slot(pool_->data() + pool_taken_ % pool_bytes_, size);
  pool_taken_ += (size + kAlignment - 1) / kAlignment * kAlignment;
  {
    std::unique_lock lock(mutex_);
    wait_until(lock, [this] { return pool_taken_ - pool_freed_ <= pool_bytes_; });
  }
  auto hash = std::make_shared<Hash>();
  if (failed_) return hash;

  try {
    latest = access_.start_copy(storage, region, slot.data(), latest.get());
  } catch (const std::exception& error) {
    fail(std::string("cannot copy from the device: ") + error.what());
    return hash;
  }
  push([this, copy = latest, slot, dtype, hash, end = pool_taken_] {
    while (!failed_ && !copy->has_landed()) std::this_thread::sleep_for(kPollInterval);
    if (failed_) return;
    *hash = content_hash(slot);
    writer_.store(*hash, slot, dtype);
    const std::scoped_lock lock(mutex_);
    pool_freed_ = end;
  });
  return hash;
}

void Staging::add_piece(SnapshotId snapshot, int64_t index, const LateHash& hash) {
  push([=, this] { forward(Piece{snapshot, index, *hash}); });
}

void Staging::add_if_changed(Snapshot snapshot, SnapshotId id, std::vector<Recheck> pieces) {
  push([this, snapshot = std::move(snapshot), id, pieces = std::move(pieces)]() mutable {
    if (std::ranges::all_of(pieces,
                            [](const Recheck& one) { return one.before && *one.before == *one.now; })) {
      Renumber{unchanged_}.replace(snapshot.base);
      unchanged_[id] = snapshot.base;
      if (unchanged_.size() > kUnchangedKept) unchanged_.erase(unchanged_.begin());
      snapshot.origin = SnapshotOrigin::kFirstSeen;
      snapshot.replaced_begin = snapshot.replaced_end = 0;
    }
    forward(std::move(snapshot));
  });
}

void Staging::drain() {
  std::unique_lock lock(mutex_);
  wait_until(lock, [this] { return backlog_ == 0; });
}

void Staging::push(std::function<void()> task) {
  std::unique_lock lock(mutex_);
  wait_until(lock, [this] { return backlog_ < kMaxBacklog; });
  if (failed_) return;
  tasks_.push_back(std::move(task));
  ++backlog_;
  task_ready_.notify_one();
}

// The device may be waiting for something that this thread has yet to do, such as its part in a collective.
void Staging::wait_until(std::unique_lock<std::mutex>& lock, const std::function<bool()>& ready) {
  while (!ready() && !failed_) {
    const uint64_t before = backlog_;
    if (task_done_.wait_for(lock, patience_, [&] { return backlog_ != before || failed_; })) continue;
    fail("a copy from the device did not finish in time");
  }
}

void Staging::fail(const std::string& reason) {
  writer_.abandon(reason);
  failed_ = true;
}

void Staging::collect() {
  std::unique_lock lock(mutex_);
  while (true) {
    task_ready_.wait(lock, [this] { return !tasks_.empty() || closing_; });
    if (tasks_.empty()) return;
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    try {
      if (!failed_) task();
    } catch (const std::exception& error) {
      fail(std::string("cannot copy from the device: ") + error.what());
    }
    task = nullptr;
    lock.lock();
    --backlog_;
    task_done_.notify_one();
  }
}

void Staging::forward(Record record) {
  if (!unchanged_.empty()) std::visit(Renumber{unchanged_}, record);
  writer_.add(record);
}

}  // namespace layerdiff
