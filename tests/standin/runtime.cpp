// The device as LibTorch's generic interfaces see it.
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <atomic>

#include "device.h"

namespace standin {
namespace {

// A kind of wait that the device ignores, as if the hook had left it out.
enum Ignored : uint8_t { kNothing, kQueries, kWaitsBetweenStreams, kWaitsOnHost };
std::atomic<int> ignored{kNothing};

struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kType; }
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  c10::Device getDevice() const override { return {kType, 0}; }
  c10::Device exchangeDevice(c10::Device) const override { return getDevice(); }
  void setDevice(c10::Device) const override {}
  void uncheckedSetDevice(c10::Device) const noexcept override {}

  c10::Stream numbered(int stream) const { return c10::Stream(c10::Stream::UNSAFE, getDevice(), stream); }
  c10::Stream getStream(c10::Device) const override { return numbered(current_stream()); }
  c10::Stream getStreamFromGlobalPool(c10::Device, bool) const override { return numbered(1); }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    return numbered(std::exchange(current_stream(), static_cast<int>(stream.id())));
  }
  void synchronizeStream(const c10::Stream& stream) const override {
    if (ignored != kWaitsOnHost) wait_on_host(static_cast<int>(stream.id()));
  }
  void synchronizeDevice(c10::DeviceIndex) const override {
    for (int stream = 0; stream < kStreams; ++stream) wait_on_host(stream);
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex, c10::EventFlag) const override {
    destroyEvent(std::exchange(*event, new Mark(end_of(static_cast<int>(stream.id())))), 0);
  }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    delete static_cast<Mark*>(event);
  }
  bool queryEvent(void* event) const override {
    return ignored == kQueries || is_reached(*static_cast<Mark*>(event));
  }
  void block(void* event, const c10::Stream& stream) const override {
    if (ignored != kWaitsBetweenStreams) make_wait(static_cast<int>(stream.id()), *static_cast<Mark*>(event));
  }
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  bool isPinnedPtr(const void* address) const override { return is_pinned(address); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return pinned_allocator(); }
};

C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

// The analyzer takes a device whose name starts with "cuda" to follow the TF32 settings, as this one does.
[[gnu::constructor]] void register_device() {
  c10::register_privateuse1_backend("cuda_standin");
  c10::SetAllocator(kType, device_allocator());
  at::RegisterPrivateUse1HooksInterface(new Hooks);
}

}  // namespace

extern "C" void standin_ignore(int kind) { ignored = kind; }

}  // namespace standin
