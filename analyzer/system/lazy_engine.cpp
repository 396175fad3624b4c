#include "analyzer/system/lazy_engine.h"

#include <dlfcn.h>

#include "analyzer/system/libtorch.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

void* load(const fs::path& library, int flags) {
  void* handle = dlopen(library.c_str(), flags);
  if (handle == nullptr) throw Error(dlerror());
  return handle;
}

}  // namespace

LazyEngine::LazyEngine(std::string device, Names preferred_keys)
    : device_(std::move(device)), preferred_keys_(std::move(preferred_keys)) {
  if (device_ != "cpu" && get() == nullptr) throw Error("cannot use --device " + device_ + ": " + failure_);
}

Engine* LazyEngine::get() {
  if (loader_.joinable()) loader_.join();
  open();
  return engine_;
}

void LazyEngine::prepare() {
  if (!loader_.joinable()) loader_ = std::jthread([this] { open(); });
}

void LazyEngine::open() {
  if (engine_ != nullptr || !failure_.empty()) return;
  try {
    const auto libtorch = libtorch_for_replay(preferred_keys_);
    if (!libtorch) throw Error("no LibTorch was found; name one with LAYERDIFF_LIBTORCH");
    const auto library = ensure_replay_engine(*libtorch);
    // Only libtorch.so brings in CUDA, which is slow to load.
    const bool needs_cuda = device_.starts_with("cuda");
    load(needs_cuda ? libtorch->library.parent_path() / "libtorch.so" : libtorch->library,
         RTLD_LAZY | RTLD_GLOBAL);
    engine_ =
        reinterpret_cast<OpenEngine>(dlsym(load(library, RTLD_NOW), kOpenEngineSymbol))(device_.c_str());
  } catch (const std::exception& error) {
    failure_ = error.what();
  }
}

}  // namespace layerdiff
