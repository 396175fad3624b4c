#pragma once

#include <unistd.h>

#include <string>

#include "recorder/background_thread.h"

namespace layerdiff {

// Holds signals back, and drops those that a failed write raises, which would end the host.
class QuietWriting {
 public:
  QuietWriting() { sigpending(&earlier_); }
  QuietWriting(const QuietWriting&) = delete;
  ~QuietWriting() {
    for (const int signal : {SIGPIPE, SIGXFSZ}) {
      sigset_t raised;
      sigemptyset(&raised);
      sigaddset(&raised, signal);
      const timespec at_once{};
      if (sigismember(&earlier_, signal) == 0) sigtimedwait(&raised, nullptr, &at_once);
    }
  }

 private:
  SignalsBlocked blocked_;
  sigset_t earlier_{};
};

// Writes one line to stderr, past the host's buffers.
inline void say(const std::string& message) {
  const std::string line = "layerdiff: " + message + "\n";
  const QuietWriting quiet;
  std::ignore = ::write(STDERR_FILENO, line.data(), line.size());
}

}  // namespace layerdiff
