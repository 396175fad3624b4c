#include "hook/core/hook.h"

#include <pthread.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>

#include "hook/core/backend_loader.h"
#include "hook/core/identity.h"
#include "hook/core/observer.h"

namespace layerdiff {

namespace {

constexpr const char* kCutShort = "the program ended in the middle of a model call or an operator";
constexpr int kHastyLockAttempts = 1000;

}  // namespace

Hook& Hook::instance() {
  static Hook* const hook = new Hook;
  return *hook;
}

Hook::Hook() : process_(::getpid()) {
  // A signal handler may fork or exit while its own thread holds the lock.
  pthread_atfork([] { this_thread().in_hook ? void() : instance().mutex_.lock(); },
                 [] { this_thread().in_hook ? void() : instance().mutex_.unlock(); },
                 [] { instance().restart_in_child(); });
  finish_before_earlier_exit_handlers();
}

void Hook::finish_before_earlier_exit_handlers() {
  std::ignore = std::atexit([] { instance().finish_at_exit(); });
}

void Hook::finish_at_exit() {
  if (this_thread().in_hook || process_ != ::getpid()) return;
  const Visit visit(this_thread());
  const std::scoped_lock lock(mutex_);
  if (!active()) return;
  observing_ = false;  // LibTorch's list of callbacks may be destroyed by now, so the hook's stays in it
  if (const auto reason = end_recording(recording_ && recording_->is_busy() ? kCutShort : "")) {
    say("recording stopped: " + *reason);
  }
}

void Hook::stop_in_haste(bool is_orderly) noexcept {
  if (!active() || process_ != ::getpid()) return;
  for (int attempt = 0; !mutex_.try_lock(); ++attempt) {
    if (attempt == kHastyLockAttempts) return;  // perhaps this very thread holds it
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  const std::scoped_lock lock(std::adopt_lock, mutex_);
  if (!recording_) return;
  recording_->end_in_haste(!is_orderly             ? "the program failed, and ended with _exit"
                           : recording_->is_busy() ? kCutShort
                                                   : "");
}

void Hook::load_backend() {
  if (backend_ != nullptr) return;
  const LoadedBackend loaded = open_backend();  // dlopen must not run under the lock
  const std::scoped_lock lock(mutex_);
  if (backend_ != nullptr) return;
  Backend* backend = loaded.open(&observer());
  properties_ = {{"layerdiff", LAYERDIFF_VERSION},
                 {"program", program_invocation_short_name},
                 {"libtorch", std::string(backend->version())},
                 {"libtorch.key", loaded.libtorch_key}};
  backend_ = backend;
}

void Hook::start_on_demand(RecordingRequest request) {
  const std::scoped_lock lock(mutex_);
  if (request_) return;  // another thread got here first
  request_ = std::move(request);
  observe(true);
  active_ = true;
}

std::unique_ptr<Recording> Hook::new_recording(const RecordingRequest& request) {
  std::vector<Property> properties = properties_;
  if (std::string rank = launcher_rank(); !rank.empty()) properties.push_back({"rank", std::move(rank)});
  return std::make_unique<Recording>(backend(), request.trace, request.id, request.options, properties);
}

void Hook::start(RecordingRequest request) {
  auto recording = new_recording(request);
  stop("layerdiff.record() took over");
  const std::scoped_lock lock(mutex_);
  recording_ = std::move(recording);
  has_recording_ = true;
  request_ = std::move(request);
  observe(true);
  active_ = true;
}

std::optional<std::string> Hook::stop(const std::string& reason) {
  this_thread().collectives.clear();
  const std::scoped_lock lock(mutex_);
  return active() ? end_recording(reason) : std::nullopt;
}

void Hook::abandon(const std::string& reason) {
  if (active()) say("recording stopped: " + reason);
  stop(reason);
}

std::optional<std::string> Hook::end_recording(const std::string& reason) {
  active_ = has_recording_ = false;
  ++epoch_;
  observe(false);
  const std::unique_ptr<Recording> recording = std::move(recording_);
  return recording ? recording->end(reason) : std::nullopt;
}

Recording* Hook::current() {
  if (!active() || !request_) return nullptr;
  if (recording_ && !recording_->writer().is_open()) {
    if (recording_->writer().stop_reason()) {
      give_up({});
      return nullptr;
    }
    recording_.reset();  // it was ended for an exec that failed
    ++epoch_;
  }
  if (!recording_) {
    recording_ = new_recording(*request_);
    has_recording_ = true;
  }
  return recording_.get();
}

void Hook::observe(bool enabled) {
  if (std::exchange(observing_, enabled) != enabled) backend().observe(enabled);
}

// Drops LibTorch's callbacks where nothing would come of them.
void Hook::follow(Recording& recording) {
  if (recording.is_complete()) return give_up({});
  const bool needed = !recording.can_look_away();
  if (observing_ && !needed) recording.forget_all_contents();
  observe(needed);
}

void Hook::give_up(const std::string& reason) {
  const std::string prefix = recording_ ? "recording stopped: " : "not recording: ";
  if (const std::string cause = end_recording(reason).value_or(reason); !cause.empty()) say(prefix + cause);
}

// The writer's thread does not exist here, so the parent's recording can be neither used nor destroyed.
// Nor can its collectives.
void Hook::restart_in_child() {
  process_ = ::getpid();
  has_recording_ = false;
  ++epoch_;
  ThreadState& thread = this_thread();
  if (thread.in_hook) {
    active_ = false;
    return;
  }
  std::ignore = recording_.release();
  if (active()) observe(true);
  if (!thread.collectives.empty()) std::ignore = new auto(std::exchange(thread.collectives, {}));  // NOLINT
  mutex_.unlock();
}

}  // namespace layerdiff
