#include "recorder/parallel.h"

#include <sched.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "recorder/memory.h"

namespace layerdiff {
namespace {

// Mostly address space, for its stack and its malloc arena.
constexpr uint64_t kMemoryPerThread = uint64_t{256} << 20;

// The caller works too, and waits only for tasks that were begun, so a forked child needs no workers.
class Pool {
 public:
  Pool() {
    cpu_set_t cores;
    const uint64_t usable = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
    for (uint64_t threads = std::min(usable, allowed_memory() / kMemoryPerThread); threads > 1; --threads) {
      std::thread(&Pool::serve, this).detach();
    }
  }

  bool try_run(size_t count, const std::function<void(size_t)>& task) {
    std::unique_lock lock(mutex_);
    if (task_ != nullptr) return false;
    task_ = &task;
    next_ = 0;
    count_ = count;
    for (size_t helpers = 1; helpers < std::min<size_t>(count, CPU_SETSIZE); ++helpers)
      work_ready_.notify_one();
    work(lock);
    all_done_.wait(lock, [this] { return running_ == 0; });
    task_ = nullptr;
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
    return true;
  }

 private:
  void serve() {
    for (std::unique_lock lock(mutex_);; work_ready_.wait(lock)) work(lock);
  }

  void work(std::unique_lock<std::mutex>& lock) {
    while (next_ < count_) {
      const size_t index = next_++;
      ++running_;
      lock.unlock();
      std::exception_ptr failure;
      try {
        (*task_)(index);
      } catch (...) {
        failure = std::current_exception();
      }
      lock.lock();
      if (failure) {
        failure_ = std::move(failure);
        next_ = count_;
      }
      if (--running_ == 0) all_done_.notify_one();
    }
  }

  std::mutex mutex_;
  std::condition_variable work_ready_, all_done_;
  const std::function<void(size_t)>* task_ = nullptr;
  size_t next_ = 0, count_ = 0, running_ = 0;
  std::exception_ptr failure_;
};

Pool& pool() {
  static Pool* const shared = new Pool;  // never destroyed, since its threads outlive main
  return *shared;
}

}  // namespace

void parallel_for(size_t count, const std::function<void(size_t)>& task) {
  if (count > 1 && pool().try_run(count, task)) return;
  for (size_t index = 0; index < count; ++index) task(index);
}

}  // namespace layerdiff
