// Reads accelerator memory through c10's device-generic interfaces, so no CUDA toolkit is needed.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <dlfcn.h>

#include "hook/backend_api.h"

namespace layerdiff {

inline c10::Device device_of(const LiveStorage& storage) {
  return {static_cast<c10::DeviceType>(storage.device_type), storage.device_index};
}

template <typename Function>
Function* loaded_function(const char* library, const char* symbol) {
  void* handle = dlopen(library, RTLD_NOW | RTLD_NOLOAD);
  return reinterpret_cast<Function*>(handle == nullptr ? nullptr : dlsym(handle, symbol));
}

// Waiting on a stream that is capturing a CUDA graph would break the capture.
// c10::Stream::is_capturing is too recent to rely on, so this asks the driver.
inline bool is_capturing(const c10::Stream& stream) {
  // c10::cuda::CUDAStream::stream(); a CUDAStream is a c10::Stream and nothing more.
  static auto* const native_handle =
      loaded_function<void*(const c10::Stream*)>("libc10_cuda.so", "_ZNK3c104cuda10CUDAStream6streamEv");
  static auto* const query = loaded_function<int(void*, int*)>("libcuda.so.1", "cuStreamIsCapturing");
  int status = 0;
  if (native_handle != nullptr && query != nullptr) query(native_handle(&stream), &status);
  return status != 0;
}

inline void synchronize_current_stream(c10::Device device) {
  const c10::Stream stream = c10::impl::VirtualGuardImpl(device.type()).getStream(device);
  if (!is_capturing(stream)) stream.synchronize();
}

// A blocking copy runs on the current stream: after the kernel that wrote the values, before any that may
// overwrite them.
inline bool copy_in_stream_order(const LiveStorage& storage, ByteRange range, std::byte* into) {
  const c10::Device device = device_of(storage);
  if (is_capturing(c10::impl::VirtualGuardImpl(device.type()).getStream(device))) return false;
  const c10::impl::ExcludeDispatchKeyGuard unseen_by_modes(c10::python_ks |
                                                           c10::DispatchKeySet(c10::DispatchKey::Tracer));
  const auto size = static_cast<int64_t>(range.size());
  const c10::TensorOptions bytes(c10::kByte);
  const at::Tensor source = at::for_blob(const_cast<std::byte*>(storage.data) + range.begin, size)
                                .options(bytes.device(device))
                                .target_device(device)
                                .make_tensor();
  at::from_blob(into, size, bytes).copy_(source);
  return true;
}

}  // namespace layerdiff
