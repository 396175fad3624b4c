#include "hook/core/native_stack.h"

#include <unwind.h>

#include <vector>

#include "hook/core/mix.h"

namespace layerdiff {
namespace {

constexpr size_t kMaxFrames = 64;
constexpr size_t kMaxSteps = size_t{1} << 17;

struct Backtrace {
  uintptr_t anchor = 0;
  std::vector<uintptr_t> addresses;
  std::vector<const uintptr_t*> slots;
};

// On x86-64 a return address lies just below the frame address of the function that will return to it.
_Unwind_Reason_Code add_frame(_Unwind_Context* context, void* result) {
  auto& trace = *static_cast<Backtrace*>(result);
  const uintptr_t slot = _Unwind_GetCFA(context) - sizeof(uintptr_t);
  if (_Unwind_GetIP(context) == 0) return _URC_END_OF_STACK;
  if (trace.addresses.empty() && slot < trace.anchor) return _URC_NO_REASON;
  trace.addresses.push_back(_Unwind_GetIP(context));
  trace.slots.push_back(reinterpret_cast<const uintptr_t*>(slot));  // NOLINT(performance-no-int-to-ptr)
  return trace.addresses.size() < kMaxFrames ? _URC_NO_REASON : _URC_END_OF_STACK;
}

}  // namespace

[[gnu::noinline, gnu::no_sanitize_address]] uint32_t NativeStacks::identify(const Numbering& number) {
  const auto anchor = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  uint64_t key = mix(0, anchor);
  for (auto step = steps_.find(key); step != steps_.end(); step = steps_.find(key)) {
    if (step->second.next_slot == nullptr) return step->second.number;
    key = mix(key, *step->second.next_slot);
  }
  return learn(anchor, number);
}

[[gnu::no_sanitize_address]] uint32_t NativeStacks::learn(uintptr_t anchor, const Numbering& number) {
  Backtrace trace{anchor, {}, {}};
  trace.addresses.reserve(kMaxFrames);
  trace.slots.reserve(kMaxFrames);
  _Unwind_Backtrace(add_frame, &trace);
  const uint32_t result = number(trace.addresses);

  // A signal's frame, or another processor's, keeps its return address elsewhere.
  for (size_t frame = 0; frame < trace.slots.size(); ++frame) {
    if (*trace.slots[frame] != trace.addresses[frame]) return result;
  }
  if (steps_.size() > kMaxSteps) steps_.clear();
  uint64_t key = mix(0, anchor);
  for (const uintptr_t* slot : trace.slots) {
    steps_[key] = {slot, 0};
    key = mix(key, *slot);
  }
  steps_[key] = {nullptr, result};
  return result;
}

}  // namespace layerdiff
