// Reads accelerator memory through c10's device-generic interfaces, so no CUDA toolkit is needed.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/record_function.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <dlfcn.h>

#include "hook/backend_api.h"

namespace layerdiff {

// The hook's own operators must reach no profiler, tracer, dispatch mode, autocast or autograd of the host's.
class Unobserved {
  at::DisableRecordFunctionGuard callbacks_;
  c10::AutoGradMode gradients_{false};
  c10::impl::ExcludeDispatchKeyGuard modes_{
      c10::python_ks | c10::autocast_dispatch_keyset |
      c10::DispatchKeySet({c10::DispatchKey::Tracer, c10::DispatchKey::Functionalize,
                           c10::DispatchKey::FuncTorchDynamicLayerFrontMode,
                           c10::DispatchKey::FuncTorchDynamicLayerBackMode})};
};

class TensorMemory final : public HostMemory {
 public:
  explicit TensorMemory(at::Tensor tensor) : tensor_(std::move(tensor)) {}
  std::byte* data() const override { return static_cast<std::byte*>(tensor_.data_ptr()); }

 private:
  at::Tensor tensor_;
};

// Another device's pointers may be mere handles. The second is the one that the tests register.
inline bool is_on_known_device(const c10::TensorImpl& tensor) {
  return tensor.is_cuda() || (tensor.is_privateuseone() && c10::get_privateuse1_backend() == "cuda_standin");
}

inline c10::Device device_of(const LiveStorage& storage) {
  return {static_cast<c10::DeviceType>(storage.device_type), storage.device_index};
}

inline c10::Stream current_stream(c10::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

template <typename Function>
Function* loaded_function(const char* library, const char* symbol) {
  void* handle = dlopen(library, RTLD_NOW | RTLD_NOLOAD);
  return reinterpret_cast<Function*>(handle == nullptr ? nullptr : dlsym(handle, symbol));
}

// c10::Stream::is_capturing is too recent to rely on, so this asks the driver.
struct CudaDriver {
  // c10::cuda::CUDAStream::stream(); a CUDAStream is a c10::Stream and nothing more.
  void* (*native_stream)(const c10::Stream*) =
      loaded_function<void*(const c10::Stream*)>("libc10_cuda.so", "_ZNK3c104cuda10CUDAStream6streamEv");
  int (*is_capturing)(void*, int*) = loaded_function<int(void*, int*)>("libcuda.so.1", "cuStreamIsCapturing");
  int (*exchange_capture_mode)(int*) = loaded_function<int(int*)>("libcuda.so.1",
                                                                  "cuThreadExchangeStreamCaptureMode");
};

inline const CudaDriver& cuda_driver() {
  static const CudaDriver driver;
  return driver;
}

inline bool is_capturing(c10::Device device) {
  if (!device.is_cuda()) return false;
  const CudaDriver& driver = cuda_driver();
  if (driver.native_stream == nullptr || driver.is_capturing == nullptr) return false;
  const c10::DeviceGuard guard(device);  // the default stream's handle means the current device's
  const c10::Stream stream = current_stream(device);
  int status = 0;
  constexpr int kWouldJoinCapture = 906;  // CUDA_ERROR_STREAM_CAPTURE_IMPLICIT
  return driver.is_capturing(driver.native_stream(&stream), &status) == kWouldJoinCapture || status != 0;
}

// By default, pinning memory or asking after an event on any thread breaks a capture on every other.
class RelaxedCaptureMode {
 public:
  RelaxedCaptureMode() { exchange(); }
  RelaxedCaptureMode(const RelaxedCaptureMode&) = delete;
  ~RelaxedCaptureMode() { exchange(); }

 private:
  void exchange() {
    if (cuda_driver().exchange_capture_mode != nullptr) cuda_driver().exchange_capture_mode(&mode_);
  }

  int mode_ = 2;  // CU_STREAM_CAPTURE_MODE_RELAXED
};

inline at::Tensor allocate_pinned_tensor(c10::Device device, uint64_t bytes) {
  const Unobserved unobserved;
  const RelaxedCaptureMode relaxed;
  const c10::DeviceGuard guard(device);
  return at::empty({static_cast<int64_t>(bytes)}, c10::TensorOptions(c10::kByte).pinned_memory(true));
}

// It runs on the current stream: after the kernel that wrote the values, and before any that overwrites
// them or is given their memory by the caching allocator.
class StreamCopy final : public DeviceCopy {
 public:
  StreamCopy(const LiveStorage& storage, const Geometry& region, size_t width, std::byte* into,
             const StreamCopy* after)
      : stream_(current_stream(device_of(storage))),
        event_(std::make_unique<c10::Event>(stream_.device_type())) {
    const Unobserved unobserved;
    const RelaxedCaptureMode relaxed;
    const c10::Device device = stream_.device();
    const c10::DeviceGuard guard(device);
    // A piece can hold values that were written on another stream, which this one need not have waited for.
    if (after != nullptr) after->precede_current_stream();

    // As bytes, since not every dtype has a copy kernel.
    Shape shape = region.shape, strides = region.strides;
    for (int64_t& stride : strides) stride *= static_cast<int64_t>(width);
    shape.push_back(static_cast<int64_t>(width));
    strides.push_back(1);
    const c10::TensorOptions bytes(c10::kByte);
    const at::Tensor source =
        at::for_blob(const_cast<std::byte*>(storage.data) + region.offset * width, shape)
            .strides(strides)
            .options(bytes.device(device))
            .target_device(device)
            .make_tensor();
    at::from_blob(into, shape, bytes).copy_(source, /*non_blocking=*/true);
    event_->record(stream_);
  }
  StreamCopy(const StreamCopy&) = delete;

  // Without the guard, a thread that never chose a device would open a context on the first one.
  ~StreamCopy() override {
    const RelaxedCaptureMode relaxed;
    try {
      const c10::DeviceGuard guard(stream_.device());
      event_.reset();
    } catch (const std::exception&) {
      event_.reset();
    }
  }

  // A stream that is being captured may not wait for anything outside its graph.
  void precede_current_stream() const {
    const c10::Stream current = current_stream(stream_.device());
    if (current != stream_ && !is_capturing(stream_.device())) event_->block(current);
  }

  bool has_landed() const override {
    const RelaxedCaptureMode relaxed;
    const c10::DeviceGuard guard(stream_.device());
    return event_->query();
  }

 private:
  c10::Stream stream_;
  std::unique_ptr<c10::Event> event_;
};

}  // namespace layerdiff
