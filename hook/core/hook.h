#pragma once

#include <atomic>
#include <mutex>

#include "hook/core/recording.h"

namespace layerdiff {

// Writes one line to stderr, past the host's buffers.
void say(const std::string& message);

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

  bool active() const { return active_.load(std::memory_order_relaxed); }
  Backend& backend() { return *backend_; }

  // Runs action(recording, thread) under the lock. A failure ends the recording and leaves the host alone.
  void with_recording(const auto& action) noexcept {
    ThreadState& thread = this_thread();
    if (!active() || thread.in_hook) return;
    const int saved_errno = errno;
    thread.in_hook = true;
    const std::scoped_lock lock(mutex_);
    try {
      if (Recording* recording = current()) {
        recording->adopt(thread.scopes);
        action(*recording, thread);
      }
    } catch (const std::exception& error) {
      give_up(error.what());
    }
    thread.in_hook = false;
    errno = saved_errno;
  }

 private:
  Hook();
  Recording* current();
  void give_up(const std::string& reason);
  void restart_in_child();

  std::mutex mutex_;
  std::atomic<bool> active_{false};
  std::atomic<Backend*> backend_{nullptr};
  std::vector<Property> properties_;
  std::optional<RecordingRequest> request_;
  std::unique_ptr<Recording> recording_;
};

}  // namespace layerdiff
