// What happens around each of the host's calls into ggml. The host's own call is always made.
#include <cerrno>

#include "hook/calls/destination.h"
#include "hook/ggml/graph_watch.h"
#include "hook/ggml/interface.h"
#include "recorder/error.h"

namespace layerdiff::ggml {
namespace {

struct HostCallback {
  Callback function = nullptr;
  void* data = nullptr;
};

// All but the recorder is under the destination's mutex, which a fork leaves open.
struct Process {
  Destination<Recorder>& destination = Destination<Recorder>::only();
  bool has_begun = false, has_given_up = false;
  std::map<Function, std::unique_ptr<Library>> libraries;
  std::map<void*, HostCallback> callbacks;  // by scheduler
  ModelFiles files;
};

Process& process() {
  static Process* const it = new Process;  // a host's threads may outlive its static objects
  return *it;
}

thread_local bool is_inside = false;

struct Inside {
  Inside() { is_inside = true; }
  Inside(const Inside&) = delete;
  ~Inside() { is_inside = false; }
};

// False if it failed, which ends the recording.
bool guarded(const std::function<void()>& action) noexcept {
  const int saved = errno;
  bool has_worked = true;
  try {
    action();
  } catch (const std::exception& error) {
    Process& all = process();
    bool is_silent = false;
    {
      const std::scoped_lock lock(all.destination.mutex);
      is_silent = !std::exchange(all.has_given_up, true) && !all.has_begun;
    }
    if (is_silent) say(std::string("not recording: ") + error.what());
    all.destination.change(std::nullopt, error.what());
    has_worked = false;
  }
  errno = saved;
  return has_worked;
}

// Null once the recorder has stepped aside.
const Library* library_for(Function real) {
  Process& all = process();
  const Library* found = nullptr;
  guarded([&] {
    const std::scoped_lock lock(all.destination.mutex);
    if (all.has_given_up) return;
    std::unique_ptr<Library>& library = all.libraries[real];
    if (!library) library = std::make_unique<Library>(reinterpret_cast<const void*>(real));
    if (!all.has_begun) all.destination.request = preloaded_request(library->release());
    all.has_begun = true;
    found = library.get();
  });
  return found;
}

// One graph. Whatever fails, the nodes are still computed.
class WatchedCall {
 public:
  WatchedCall(const Library& ggml, void* graph) : recorder_(process().destination.current()) {
    const auto run = recorder_ ? recorder_->next_run() : std::nullopt;
    if (run) guarded([&] { watch_.emplace(ggml, *recorder_, graph, *run); });
  }

  bool is_recorded() const { return watch_.has_value(); }

  // Whether it is to be seen again once it is computed.
  bool before(const LiveTensor& node) {
    if (!watch_ || !watch_->computes(node)) return false;
    return with_watch([&](GraphWatch& watch) { watch.before(node); });
  }
  void after(const LiveTensor& node) {
    with_watch([&](GraphWatch& watch) { watch.after(node); });
  }
  void finish(Word status) {
    with_watch([&](GraphWatch& watch) {
      std::unique_lock lock(process().destination.mutex);
      const ModelFiles files = process().files;
      lock.unlock();
      recorder_->write(std::move(watch).finish(has_failed(status)), files);
    });
  }

  static bool has_failed(Word status) { return static_cast<int>(reinterpret_cast<intptr_t>(status)) != 0; }

 private:
  bool with_watch(const std::function<void(GraphWatch&)>& action) {
    if (watch_ && !guarded([&, &watch = *watch_] { action(watch); })) watch_.reset();
    return watch_.has_value();
  }

  std::shared_ptr<Recorder> recorder_;
  std::optional<GraphWatch> watch_;
};

// Takes the place of the host's callback, which is asked and told just what it would have been.
class SharedCallback {
 public:
  SharedCallback(const Library& ggml, void* scheduler, WatchedCall& call)
      : ggml_(ggml), scheduler_(scheduler), call_(call) {
    const std::scoped_lock lock(process().destination.mutex);
    if (const auto found = process().callbacks.find(scheduler); found != process().callbacks.end())
      host_ = found->second;
    ggml.set_callback(scheduler, on_node, this);
  }
  SharedCallback(const SharedCallback&) = delete;
  ~SharedCallback() { ggml_.set_callback(scheduler_, host_.function, host_.data); }

 private:
  static bool on_node(LiveTensor* node, bool is_asking, void* data) {
    auto& self = *static_cast<SharedCallback*>(data);
    if (is_asking) {
      self.host_wants_ = self.host_.function != nullptr && self.host_.function(node, true, self.host_.data);
      self.is_watched_ = self.call_.before(*node);
      return self.host_wants_ || self.is_watched_;
    }
    if (self.is_watched_) self.call_.after(*node);
    return !self.host_wants_ || self.host_.function(node, false, self.host_.data);
  }

  const Library& ggml_;
  void* scheduler_;
  WatchedCall& call_;
  HostCallback host_;
  bool host_wants_ = false, is_watched_ = false;
};

// A backend has no callback, so it is given a graph for each node.
Word compute_singly(const Library& ggml, Function real, void* backend, void* graph, WatchedCall& call) {
  const std::unique_ptr<void, void (*)(void*)> context(ggml.init({ggml.graph_bytes(1, false), nullptr, true}),
                                                       ggml.free);
  void* single = ggml.new_graph(context.get(), 1, false);
  Word status = nullptr;
  for (int index = 0; index < ggml.node_count(graph) && !WatchedCall::has_failed(status); ++index) {
    LiveTensor* node = ggml.node(graph, index);
    const bool is_watched = call.before(*node);
    ggml.clear_graph(single);
    ggml.add_node(single, node);
    status = real(backend, single, nullptr, nullptr);
    ggml.synchronize(backend);
    if (is_watched) call.after(*node);
  }
  return status;
}

void follow_callbacks(Interposed kind, const Word* arguments) {
  guarded([&] {
    const std::scoped_lock lock(process().destination.mutex);
    process().callbacks.erase(arguments[0]);
    if (kind == Interposed::kSetCallback)
      process().callbacks[arguments[0]] = {reinterpret_cast<Callback>(arguments[1]), arguments[2]};
  });
}

// Repacked weights cannot be read back.
void keep_if_repacked(const Library& ggml, const Word* arguments) {
  const auto& tensor = *static_cast<const LiveTensor*>(arguments[0]);
  if (tensor.viewed != nullptr || !ggml.is_repacked(tensor) || arguments[2] != nullptr ||
      reinterpret_cast<size_t>(arguments[3]) != ggml.byte_count(&tensor))
    return;
  if (const auto recorder = process().destination.current())
    recorder->load_weight(ggml, tensor, arguments[1]);
}

Word around(Interposed kind, Function real, const Word* arguments) {
  const auto proceed = [&] { return real(arguments[0], arguments[1], arguments[2], arguments[3]); };
  if (is_inside) return proceed();
  const Inside inside;
  if (kind == Interposed::kSetCallback || kind == Interposed::kFreeScheduler) {
    follow_callbacks(kind, arguments);
    return proceed();
  }
  const Library* ggml = library_for(real);
  if (ggml == nullptr) return proceed();
  if (kind == Interposed::kSetTensor || kind == Interposed::kOpenFile) {
    Word file = proceed();
    guarded([&] {
      if (kind == Interposed::kSetTensor) return keep_if_repacked(*ggml, arguments);
      const std::scoped_lock lock(process().destination.mutex);
      if (file != nullptr) process().files.add(*ggml, static_cast<const char*>(arguments[0]), file);
    });
    return file;
  }

  WatchedCall call(*ggml, arguments[1]);
  if (!call.is_recorded()) return proceed();
  Word status = nullptr;
  if (kind == Interposed::kCompute) {
    status = compute_singly(*ggml, real, arguments[0], arguments[1], call);
  } else {
    const SharedCallback callback(*ggml, arguments[0], call);
    status = proceed();
  }
  call.finish(status);
  return status;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] Word layerdiff_ggml_around(Interposed kind, Function real,
                                                                     const Word* arguments) {
  return around(kind, real, arguments);
}

}  // namespace layerdiff::ggml
