#include "hook/core/hook.h"

#include <pthread.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>

#include "hook/core/backend_loader.h"
#include "hook/core/observer.h"

namespace layerdiff {

void say(const std::string& message) {
  const std::string line = "layerdiff: " + message + "\n";
  std::ignore = ::write(STDERR_FILENO, line.data(), line.size());
}

Hook& Hook::instance() {
  static Hook* const hook = new Hook;
  return *hook;
}

Hook::Hook() {
  pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                 [] { instance().restart_in_child(); });
  std::atexit([] {
    if (this_thread().in_hook) return;  // a signal handler called exit while this thread held the lock
    if (const auto reason = instance().stop()) say("recording stopped: " + *reason);
  });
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
  for (const char* variable : {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK"}) {
    if (const char* rank = std::getenv(variable)) properties_.push_back({"rank", rank});
  }
  backend_ = backend;
}

void Hook::start_on_demand(RecordingRequest request) {
  const std::scoped_lock lock(mutex_);
  if (request_) return;  // another thread got here first
  request_ = std::move(request);
  backend().observe(true);
  active_ = true;
}

void Hook::start(RecordingRequest request) {
  auto recording =
      std::make_unique<Recording>(backend(), request.trace, request.id, request.options, properties_);
  stop("layerdiff.record() took over");
  const std::scoped_lock lock(mutex_);
  recording_ = std::move(recording);
  request_ = std::move(request);
  backend().observe(true);
  active_ = true;
}

std::optional<std::string> Hook::stop(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  if (!active_.exchange(false) || !recording_) return std::nullopt;
  backend().observe(false);
  const std::unique_ptr<Recording> recording = std::move(recording_);
  recording->writer().finish(reason);
  return recording->writer().stop_reason();
}

Recording* Hook::current() {
  if (!active() || !request_) return nullptr;
  const RecordingRequest& request = *request_;
  if (!recording_) {
    recording_ =
        std::make_unique<Recording>(backend(), request.trace, request.id, request.options, properties_);
  }
  if (const auto reason = recording_->writer().stop_reason()) give_up(*reason);
  return recording_.get();
}

void Hook::give_up(const std::string& reason) {
  active_ = false;
  say((recording_ ? "recording stopped: " : "not recording: ") + reason);
  if (recording_) recording_->writer().finish(reason);
  recording_.reset();
}

// The writer's thread does not exist here, so the parent's recording can be neither used nor destroyed.
void Hook::restart_in_child() {
  std::ignore = recording_.release();
  mutex_.unlock();
}

}  // namespace layerdiff
