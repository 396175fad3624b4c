// All of ONNX Runtime's C and C++ API lies behind one function, which a host links or looks up. So the shim
// defines that function, and dlsym.
#include <dlfcn.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>

#include "hook/shim/forwarding.h"

extern "C" [[gnu::visibility("default")]] const void* OrtGetApiBase();

namespace layerdiff {
namespace {

using Lookup = void* (*)(void*, const char*);
using Entry = const void* (*)();
using Wrap = const void* (*)(const void*);

constexpr char kEntryName[] = "OrtGetApiBase";

// A sanitizer looks symbols up before its own strcmp works, and before any constructor has run.
Lookup real_lookup() {
  static constinit std::atomic<void*> found{nullptr};
  if (found == nullptr) {
#ifdef __aarch64__
    found = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17");
#else
    found = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
#endif
  }
  return reinterpret_cast<Lookup>(found.load());
}

bool names_entry(const char* name) {
  for (const char letter : kEntryName) {
    if (*name++ != letter) return false;
  }
  return true;
}

bool is_ours(const void* address) {
  Dl_info own{}, other{};
  return dladdr(kEntryName, &own) != 0 && dladdr(address, &other) != 0 && own.dli_fbase == other.dli_fbase;
}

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

void* look_up_entry(void* library, const char* name) {
  void* entry = real_lookup()(library, name);
  if (entry != nullptr && is_ours(entry)) entry = real_lookup()(RTLD_NEXT, name);
  void* first = nullptr;
  if (entry == nullptr || (!looked_up.compare_exchange_strong(first, entry) && first != entry)) return entry;
  return reinterpret_cast<void*>(+[] { return recording(looked_up); });
}

// A plugin's own runtime is not in the global scope.
void* entry_for(const void* caller) {
  Dl_info object{};
  void* library = dladdr(caller, &object) != 0 ? dlopen(object.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  void* entry = library != nullptr ? real_lookup()(library, kEntryName) : nullptr;
  if (library != nullptr) dlclose(library);
  return entry != nullptr && !is_ours(entry) ? entry : real_lookup()(RTLD_NEXT, kEntryName);
}

}  // namespace
}  // namespace layerdiff

const void* OrtGetApiBase() {
  void* entry = layerdiff::entry_for(__builtin_return_address(0));
  return entry != nullptr ? layerdiff::recording(entry) : nullptr;
}

// It has to end in a jump, since what RTLD_NEXT and RTLD_DEFAULT mean depends on the return address.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] void* dlsym(void* library, const char* name) noexcept {
  const layerdiff::Lookup lookup =
      layerdiff::names_entry(name) ? layerdiff::look_up_entry : layerdiff::real_lookup();
  return lookup(library, name);
}
