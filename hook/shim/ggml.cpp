// The functions by which a host gives ggml its weights and its graphs.
#include <dlfcn.h>

#include <cerrno>
#include <cstdio>

#include "hook/ggml/interface.h"
#include "hook/shim/forwarding.h"
#include "hook/shim/lookup.h"

#define LAYERDIFF_GGML_FUNCTIONS(EACH)                     \
  EACH(ggml_backend_sched_graph_compute, kSchedule)        \
  EACH(ggml_backend_sched_graph_compute_async, kSchedule)  \
  EACH(ggml_backend_graph_compute, kCompute)               \
  EACH(ggml_backend_graph_compute_async, kCompute)         \
  EACH(ggml_backend_sched_set_eval_callback, kSetCallback) \
  EACH(ggml_backend_sched_free, kFreeScheduler)            \
  EACH(ggml_backend_tensor_set, kSetTensor)                \
  EACH(gguf_init_from_file, kOpenFile)

namespace layerdiff {
namespace {

ggml::Around load_recorder() {
  static constinit std::atomic<bool> has_failed{false};
  static constinit std::atomic<ggml::Around> loaded{nullptr};
  if (has_failed || loaded != nullptr) return loaded;
  char path[PATH_MAX];
  path_in_home("liblayerdiff_ggml.so", path);
  if (void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL))
    return loaded = reinterpret_cast<ggml::Around>(real_lookup()(library, "layerdiff_ggml_around"));
  if (!has_failed.exchange(true)) std::fprintf(stderr, "layerdiff: not recording ggml: %s\n", dlerror());
  return nullptr;
}

Word forward(ggml::Interposed kind, void* function, Word a, Word b, Word c, Word d) {
  const int saved = errno;
  const ggml::Around around = load_recorder();
  errno = saved;
  const auto real = reinterpret_cast<ggml::Function>(function);
  const Word arguments[]{a, b, c, d};
  return around != nullptr ? around(kind, real, arguments) : real(a, b, c, d);
}

// It is sought each time, since two plugins may each have a ggml of their own. A caller that has jumped here
// cannot be told, and gets the latest.
void* linked(std::atomic<void*>& latest, const char* name, const void* caller) {
  void* function = real_lookup()(RTLD_NEXT, name);
  if (function == nullptr) {
    function = definition_for(caller, name);
    dlerror();  // our own failed lookups are nothing for the host to find
  }
  if (function != nullptr) latest = function;
  return function != nullptr ? function : original(latest, name, caller);
}

template <ggml::Interposed kind, std::atomic<void*>& real>
void* look_up(void* library, const char* name) {
  const auto own = [](Word a, Word b, Word c, Word d) { return forward(kind, real, a, b, c, d); };
  return stand_in_for(library, name, real, reinterpret_cast<void*>(+own));
}

#define LAYERDIFF_SLOT(name, kind) constinit std::atomic<void*> real_##name{nullptr};
LAYERDIFF_GGML_FUNCTIONS(LAYERDIFF_SLOT)

}  // namespace

Lookup ggml_lookup(const char* wanted) {
#define LAYERDIFF_MATCH(name, kind) \
  if (is_same_name(wanted, #name)) return look_up<ggml::Interposed::kind, real_##name>;
  LAYERDIFF_GGML_FUNCTIONS(LAYERDIFF_MATCH)
  return nullptr;
}

#define LAYERDIFF_DEFINE(name, kind)                                                                        \
  extern "C" [[gnu::visibility("default")]] Word name(Word a, Word b, Word c, Word d) {                     \
    static constinit std::atomic<void*> latest{nullptr};                                                    \
    return forward(ggml::Interposed::kind, linked(latest, #name, __builtin_return_address(0)), a, b, c, d); \
  }
LAYERDIFF_GGML_FUNCTIONS(LAYERDIFF_DEFINE)

}  // namespace layerdiff
