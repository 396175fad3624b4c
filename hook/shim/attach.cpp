#include <dlfcn.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>

#include "hook/libtorch_image.h"
#include "hook/shim/bypass.h"
#include "hook/shim/forwarding.h"

namespace layerdiff {
namespace {

// LibTorch calls this before every operator, and the shim attaches there.
constexpr const char* kFirstCall = "_ZN2at27getStepCallbacksUnlessEmptyENS_11RecordScopeE";

std::atomic<bool> decided{false};
std::atomic<Around> around{nullptr};
std::atomic<uintptr_t> libtorch_begin{0}, libtorch_end{0};
thread_local bool attaching = false;
char home[PATH_MAX];
constexpr const char* kCore = "liblayerdiff_core.so";

// Runs before main, while a relative LD_PRELOAD entry still means what the user meant.
void locate_home() {
  Dl_info self{};
  char shim_path[PATH_MAX];
  if (home[0] != '\0' || dladdr(&decided, &self) == 0 || realpath(self.dli_fname, shim_path) == nullptr) {
    return;
  }
  const auto directory = static_cast<int>(std::strrchr(shim_path, '/') - shim_path);
  std::snprintf(home, sizeof home, "%.*s/layerdiff", directory, shim_path);
}

[[gnu::constructor]] void on_load() {
  const int saved = errno;
  locate_home();
  errno = saved;
}

[[gnu::destructor]] void explain_silence() {
  if (decided) return;
  const LibTorchImage image = find_libtorch_image();
  if (image.path == nullptr || !binds_to_itself(image, kFirstCall)) return;
  char core_path[PATH_MAX];
  path_in_home(kCore, core_path);
  if (dlopen(core_path, RTLD_LAZY | RTLD_NOLOAD) != nullptr) return;  // Python attaches without the shim
  std::fputs(
      "layerdiff: not recorded: LibTorch was loaded with RTLD_DEEPBIND, which hides its operators from the "
      "hook. "
      "Open the plugin without that flag, or put the path of libtorch_cpu.so in LD_PRELOAD too\n",
      stderr);
}

void* symbol_in(const char* path, const char* symbol) {
  void* library = path == nullptr ? nullptr : dlopen(path, RTLD_NOW | RTLD_NOLOAD);
  return library == nullptr ? nullptr : dlsym(library, symbol);
}

}  // namespace

void path_in_home(const char* library, char (&path)[PATH_MAX]) {
  locate_home();
  if (std::snprintf(path, sizeof path, "%s/%s", home, library) < 0) path[0] = '\0';
}

// Threads may race through here: a lock held across dlopen deadlocks against a constructor that runs an
// operator.
Around attach() {
  if (decided.load(std::memory_order_acquire) || attaching) return if_attached();
  attaching = true;
  const int saved = errno;
  const LibTorchImage image = find_libtorch_image();
  libtorch_begin = image.begin;
  libtorch_end = image.end;
  char core_path[PATH_MAX];
  path_in_home(kCore, core_path);
  if (void* core = dlopen(core_path, RTLD_NOW | RTLD_LOCAL)) {
    around = reinterpret_cast<Attach>(dlsym(core, kAttachSymbol))();
  } else if (!decided.exchange(true)) {
    std::fprintf(stderr, "layerdiff: not recording: %s\n", dlerror());
  }
  decided = true;
  errno = saved;
  attaching = false;
  return if_attached();
}

Around if_attached() { return around.load(std::memory_order_acquire); }

bool is_inside_libtorch(const void* address) {
  const auto position = reinterpret_cast<uintptr_t>(address);
  return position >= libtorch_begin.load(std::memory_order_relaxed) &&
         position < libtorch_end.load(std::memory_order_relaxed);
}

void* original(std::atomic<void*>& cache, const char* symbol, const void* caller) {
  void* function = cache.load(std::memory_order_relaxed);
  if (function != nullptr) return function;
  // RTLD_NEXT does not see a LibTorch that a plugin or Python loaded with RTLD_LOCAL.
  function = dlsym(RTLD_NEXT, symbol);
  if (function == nullptr) function = symbol_in(find_libtorch_image().path, symbol);
  if (Dl_info object{}; function == nullptr && dladdr(caller, &object) != 0) {
    function = symbol_in(object.dli_fname, symbol);  // a plugin with LibTorch linked into it
  }
  if (function == nullptr) {
    // Without the shim the dynamic linker would have ended the process here, in the same way.
    std::fprintf(stderr, "symbol lookup error: undefined symbol: %s\n", symbol);
    std::_Exit(127);
  }
  cache.store(function, std::memory_order_relaxed);
  return function;
}

}  // namespace layerdiff
