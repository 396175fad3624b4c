// Follows the work that a c10d operator leaves running.
#pragma once

#include <ATen/core/class_type.h>
#include <ATen/core/ivalue.h>

#include "hook/backend_api.h"

// c10d::Work::isCompleted(). Its header includes every operator, and a LibTorch without c10d lacks it.
// This is the base class's version, which calls nothing in a backend; for NCCL it stays false.
extern "C" [[gnu::weak, gnu::visibility("default")]] bool _ZN4c10d4Work11isCompletedEv(void* work);  // NOLINT

namespace layerdiff {

class HeldWork final : public PendingWork {
 public:
  explicit HeldWork(c10::intrusive_ptr<torch::CustomClassHolder> work) : work_(std::move(work)) {}

  // A program that has let go of the handle has waited for it.
  bool is_done() const override {
    return work_.use_count() == 1 ||
           (_ZN4c10d4Work11isCompletedEv != nullptr && _ZN4c10d4Work11isCompletedEv(work_.get()));
  }

 private:
  c10::intrusive_ptr<torch::CustomClassHolder> work_;
};

// Null unless the value is a handle to running work.
inline std::unique_ptr<PendingWork> hold_work(const c10::IValue& value) {
  if (!value.isObject()) return nullptr;
  const c10::ivalue::Object& object = value.toObjectRef();
  const auto& name = object.type()->name();
  if (!name || name->name() != "Work" || object.slots().size() != 1 || !object.getSlot(0).isCapsule()) {
    return nullptr;
  }
  auto work = object.getSlot(0).toCapsule();
  return work ? std::make_unique<HeldWork>(std::move(work)) : nullptr;
}

}  // namespace layerdiff
