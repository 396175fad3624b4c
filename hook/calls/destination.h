#pragma once

#include <pthread.h>

#include <utility>

#include "hook/calls/call_trace.h"
#include "hook/core/say.h"

namespace layerdiff {

// Where a runtime's calls go. Its trace is begun by the first of them, in each process.
template <typename Recorder>
struct Destination {
  std::mutex mutex;
  std::optional<TraceRequest> request;
  std::shared_ptr<Recorder> recorder;

  static Destination& only() {
    static Destination* const it = [] {
      // The writer's threads do not exist in a child, so the parent's recorder can be neither used nor ended.
      pthread_atfork([] { only().mutex.lock(); }, [] { only().mutex.unlock(); },
                     [] {
                       std::ignore = new auto(std::move(only().recorder));  // NOLINT
                       only().mutex.unlock();
                     });
      return new Destination;
    }();
    return *it;
  }

  // Null if nothing is to be recorded.
  std::shared_ptr<Recorder> current() {
    const std::scoped_lock lock(mutex);
    try {
      if (request && !recorder) recorder = std::make_shared<Recorder>(*request);
    } catch (const std::exception& error) {
      say(std::string("not recording: ") + error.what());
      request.reset();
    }
    return recorder;
  }

  // Ends the trace so far, early if there is a reason.
  void change(std::optional<TraceRequest> next, const std::string& reason = {}) {
    const std::scoped_lock lock(mutex);
    if (const auto earlier = std::exchange(recorder, nullptr)) {
      earlier->stop(reason);
    } else if (request && !reason.empty()) {
      say("not recording: " + reason);
    }
    request = std::move(next);
  }
};

}  // namespace layerdiff
