#include "hook/shim/lookup.h"

#include <dlfcn.h>

namespace layerdiff {
namespace {

bool is_ours(const void* address) {
  Dl_info own{}, other{};
  return dladdr(reinterpret_cast<void*>(is_same_name), &own) != 0 && dladdr(address, &other) != 0 &&
         own.dli_fbase == other.dli_fbase;
}

}  // namespace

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

bool is_same_name(const char* a, const char* b) {
  while (*a == *b && *a != '\0') ++a, ++b;
  return *a == *b;
}

void* stand_in_for(void* library, const char* name, std::atomic<void*>& real, void* own) {
  void* found = real_lookup()(library, name);
  if (found != nullptr && is_ours(found)) found = real_lookup()(RTLD_NEXT, name);
  void* first = nullptr;
  return found == nullptr || (!real.compare_exchange_strong(first, found) && first != found) ? found : own;
}

// A plugin's own runtime is not in the global scope.
void* definition_for(const void* caller, const char* name) {
  Dl_info object{};
  void* library = dladdr(caller, &object) != 0 ? dlopen(object.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  void* found = library != nullptr ? real_lookup()(library, name) : nullptr;
  if (library != nullptr) dlclose(library);
  return found != nullptr && !is_ours(found) ? found : real_lookup()(RTLD_NEXT, name);
}

}  // namespace layerdiff

// It has to end in a jump, since what RTLD_NEXT and RTLD_DEFAULT mean depends on the return address.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] void* dlsym(void* library, const char* name) noexcept {
  layerdiff::Lookup lookup = layerdiff::onnx_lookup(name);
  if (lookup == nullptr) lookup = layerdiff::ggml_lookup(name);
  if (lookup == nullptr) lookup = layerdiff::real_lookup();
  return lookup(library, name);
}
