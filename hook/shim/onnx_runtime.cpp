// All of ONNX Runtime's C and C++ API lies behind one function, which a host links or looks up.
#include <dlfcn.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>

#include "hook/shim/forwarding.h"
#include "hook/shim/lookup.h"

extern "C" [[gnu::visibility("default")]] const void* OrtGetApiBase();

namespace layerdiff {
namespace {

using Entry = const void* (*)();
using Wrap = const void* (*)(const void*);

constexpr char kEntryName[] = "OrtGetApiBase";

bool has_symbol(const char* name) { return real_lookup()(RTLD_DEFAULT, name) != nullptr; }

Wrap load_recorder() {
  static constinit std::atomic<bool> has_failed{false};
  static constinit std::atomic<Wrap> loaded{nullptr};
  if (has_failed || loaded != nullptr) return loaded;
  char path[PATH_MAX];
  path_in_home("liblayerdiff_onnx.so", path);
  // The recorder must not bind to a host's other release of protobuf. A sanitizer forbids the way around
  // that.
  const bool has_protobuf = has_symbol("_ZN6google8protobuf8internal26fixed_address_empty_stringB5cxx11E") ||
                            has_symbol("_ZN6google8protobuf23ShutdownProtobufLibraryEv");
  const bool is_barred = has_protobuf && has_symbol("__sanitizer_set_report_path");
  void* library =
      is_barred ? nullptr : dlopen(path, RTLD_NOW | RTLD_LOCAL | (has_protobuf ? RTLD_DEEPBIND : 0));
  if (library != nullptr)
    return loaded = reinterpret_cast<Wrap>(real_lookup()(library, "layerdiff_onnx_wrap"));
  if (!has_failed.exchange(true)) {
    std::fprintf(stderr, "layerdiff: not recording ONNX Runtime: %s\n",
                 is_barred ? "the program has both a sanitizer and protobuf" : dlerror());
  }
  return nullptr;
}

const void* recording(void* entry) {
  const int saved = errno;
  const void* base = reinterpret_cast<Entry>(entry)();
  const Wrap wrap = load_recorder();
  if (wrap != nullptr) base = wrap(base);
  dlerror();  // our own failed lookups are nothing for the host to find
  errno = saved;
  return base;
}

constinit std::atomic<void*> looked_up{nullptr};

}  // namespace

Lookup onnx_lookup(const char* name) {
  if (!is_same_name(name, kEntryName)) return nullptr;
  return [](void* library, const char*) {
    return stand_in_for(library, kEntryName, looked_up,
                        reinterpret_cast<void*>(+[] { return recording(looked_up); }));
  };
}

}  // namespace layerdiff

const void* OrtGetApiBase() {
  void* entry = layerdiff::definition_for(__builtin_return_address(0), layerdiff::kEntryName);
  return entry != nullptr ? layerdiff::recording(entry) : nullptr;
}
