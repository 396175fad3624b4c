#pragma once

#include <pthread.h>

#include <atomic>
#include <cerrno>
#include <functional>
#include <mutex>

#include "hook/core/recording.h"
#include "hook/core/say.h"

namespace layerdiff {

struct RecordingRequest {
  std::filesystem::path trace;
  std::string id;
  RecordingOptions options;
};

// The one recording of this process, from start to exit. It is never destroyed: operators may run during
// exit.
class Hook {
 public:
  static Hook& instance();

  // Both throw Error.
  void load_backend();
  void start(RecordingRequest request);
  // Starts on first use, so that a process which runs no operator leaves no files.
  void start_on_demand(RecordingRequest request);
  // Returns why the recording had stopped early, if it had.
  std::optional<std::string> stop(const std::string& reason = {});
  // Stops, and says why.
  void abandon(const std::string& reason);

  // The process is about to end, or to become another program, without running its exit handlers.
  // Safe in a signal handler and after vfork. If the process goes on after all, so does the recording.
  void stop_in_haste(bool is_orderly) noexcept;
  static void finish_before_earlier_exit_handlers();

  bool active() const { return active_.load(std::memory_order_relaxed); }
  // Changes when a recording ends, and in a forked child.
  uint64_t epoch() const { return epoch_.load(std::memory_order_relaxed); }
  Backend& backend() { return *backend_; }

  // Runs action(recording, thread) under the lock. A failure ends the recording and leaves the host alone.
  void with_recording(const auto& action) noexcept {
    ThreadState& thread = this_thread();
    if (!active() || thread.in_hook) return;
    const Visit visit(thread);
    if (!thread.collectives.empty()) std::erase_if(thread.collectives, std::mem_fn(&PendingWork::is_done));
    const std::scoped_lock lock(mutex_);
    try {
      if (Recording* recording = current()) {
        recording->adopt(thread.scopes);
        action(*recording, thread);
        follow(*recording);
      }
    } catch (const std::exception& error) {
      give_up(error.what());
    }
  }

  // The same, unless it would be the first thing that this process records.
  void if_recording(const auto& action) noexcept {
    if (has_recording_) with_recording([&](Recording& recording, ThreadState&) { action(recording); });
  }

 private:
  // Marks the thread as inside the hook, and hides that from the host. Being cancelled in here would end it.
  class Visit {
   public:
    explicit Visit(ThreadState& thread) : thread_(thread) {
      thread.in_hook = true;
      pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_);
    }
    Visit(const Visit&) = delete;
    ~Visit() {
      pthread_setcancelstate(cancel_state_, nullptr);
      thread_.in_hook = false;
      errno = errno_;
    }

   private:
    ThreadState& thread_;
    int errno_ = errno;
    int cancel_state_ = 0;
  };

  Hook();
  Recording* current();
  std::unique_ptr<Recording> new_recording(const RecordingRequest& request);
  std::optional<std::string> end_recording(const std::string& reason);
  void follow(Recording& recording);
  void observe(bool enabled);
  void finish_at_exit();
  // Says why, unless the reason is empty and nothing has failed.
  void give_up(const std::string& reason);
  void restart_in_child();

  std::mutex mutex_;
  std::atomic<bool> active_{false}, has_recording_{false};
  std::atomic<uint64_t> epoch_{0};
  std::atomic<pid_t> process_;
  std::atomic<Backend*> backend_{nullptr};
  bool observing_ = false;
  std::vector<Property> properties_;
  std::optional<RecordingRequest> request_;
  std::unique_ptr<Recording> recording_;
};

}  // namespace layerdiff
