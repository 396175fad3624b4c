// Defines the LibTorch functions that symbols.inc lists.
#include "hook/shim/forwarding.h"

namespace layerdiff {
namespace {

// Kernels take typed pointers all the time; only the program's own are of interest.
Around if_called_by_program(const void* caller) {
  return is_inside_libtorch(caller) ? nullptr : if_attached();
}

// The operator callbacks do the work; this call only has to come after they are registered.
Around attach_only() {
  attach();
  return nullptr;
}

}  // namespace

#define LAYERDIFF_CALLER __builtin_return_address(0)
#define LAYERDIFF_INTERPOSE(returned, around, kind, symbol)                                               \
  extern "C" [[gnu::visibility("default")]] decltype(returned({}, {}, {})) symbol(LAYERDIFF_PARAMETERS) { \
    static std::atomic<void*> cache{nullptr};                                                             \
    return returned(around, Interposed::kind,                                                             \
                    {original(cache, #symbol, LAYERDIFF_CALLER), {LAYERDIFF_ARGUMENTS}});                 \
  }

#ifdef __clang__
#pragma clang diagnostic ignored "-Wreturn-type-c-linkage"  // only their names are C's
#endif
#include "hook/shim/symbols.inc"

}  // namespace layerdiff
