#pragma once

#include <csignal>
#include <thread>
#include <utility>

namespace layerdiff {

constexpr const char* kBackgroundThreadName = "layerdiff";

// Blocks every signal on this thread while it lives.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

 private:
  sigset_t previous_{};
};

// A thread that takes none of the host's signals, and does not die of SIGXFSZ.
template <typename Body>
std::thread background_thread(Body body) {
  const SignalsBlocked inherited;
  return std::thread([body = std::move(body)]() mutable {
    pthread_setname_np(pthread_self(), kBackgroundThreadName);
    body();
  });
}

// After main has called pthread_exit, a process lasts as long as any thread does, and so ours must end.
bool only_background_threads_are_left();

}  // namespace layerdiff
