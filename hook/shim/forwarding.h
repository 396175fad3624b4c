// Passes a call of unknown signature on to LibTorch.
//
// The shim links only libc: a preloaded libstdc++ would displace the host's own. So nothing here may need
// clean-up when an exception passes through; the core does that part.
#pragma once

#include <atomic>
#include <climits>
#include <new>

#include "hook/interposition.h"

namespace layerdiff {

// More words than any interposed function takes; the spare ones are read from the caller's stack and ignored.
// None of them takes a floating-point argument.
#define LAYERDIFF_PARAMETERS \
  Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k, Word l
#define LAYERDIFF_ARGUMENTS a, b, c, d, e, f, g, h, i, j, k, l

// Of one of layerdiff's own libraries.
void path_in_home(const char* library, char (&path)[PATH_MAX]);

// Loads the core on first use. Null when this process is not recorded.
Around attach();
// The same, for calls that are no reason to load it.
Around if_attached();
bool is_inside_libtorch(const void* address);

// The definition that the caller would have reached without the shim.
void* original(std::atomic<void*>& cache, const char* symbol, const void* caller);

struct ForwardedCall {
  void* function;
  Word words[12];

  template <typename Result>
  Result proceed() const {
    const auto& [LAYERDIFF_ARGUMENTS] = words;
    return reinterpret_cast<Result (*)(LAYERDIFF_PARAMETERS)>(function)(LAYERDIFF_ARGUMENTS);
  }
};

// For a function that returns nothing, or a value in one register.
inline Word in_register(Around around, Interposed kind, ForwardedCall call) {
  const auto proceed = [](void* self) { return static_cast<ForwardedCall*>(self)->proceed<Word>(); };
  return around == nullptr ? proceed(&call) : around(kind, call.words, proceed, &call);
}

// Stands for any class that is returned through the caller's memory. LibTorch builds its result in our place.
struct InMemory {
  InMemory(const InMemory&);  // never defined; declaring it selects that calling convention

  InMemory(Around around, Interposed kind, ForwardedCall call) {
    struct Target {
      const ForwardedCall& call;
      void* result;
    } target{call, this};
    const auto proceed = [](void* self) -> Word {
      const auto& [forwarded, result] = *static_cast<Target*>(self);
      return new (result) InMemory(forwarded.proceed<InMemory>());
    };
    if (around == nullptr) {
      proceed(&target);
    } else {
      around(kind, call.words, proceed, &target);
    }
  }
};

inline InMemory in_memory(Around around, Interposed kind, ForwardedCall call) { return {around, kind, call}; }

}  // namespace layerdiff
