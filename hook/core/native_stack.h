#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <unordered_map>

namespace layerdiff {

// Gives each distinct native call stack a number.
//
// Unwinding takes about a microsecond for each frame. So this remembers where on the stack each return
// address lay, and knows a stack again by reading those few words.
class NativeStacks {
 public:
  // Takes the return addresses, innermost first.
  using Numbering = std::function<uint32_t(std::span<const uintptr_t>)>;

  // The number of this thread's stack. `number` is called only for one that is not remembered.
  uint32_t identify(const Numbering& number);

 private:
  struct Step {
    const uintptr_t* next_slot = nullptr;  // null at the outermost frame
    uint32_t number = 0;
  };

  uint32_t learn(uintptr_t anchor, const Numbering& number);

  std::unordered_map<uint64_t, Step> steps_;  // by the stack's depth and the return addresses so far
};

}  // namespace layerdiff
