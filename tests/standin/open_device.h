#pragma once

#include <c10/core/Device.h>
#include <dlfcn.h>

// Loads what the device needs, which a program on the CPU is spared.
inline c10::Device open_device(const std::string& name) {
  const char* library = name == "cuda_standin" ? "libstandin.so" : "libtorch.so";
  TORCH_CHECK(name == "cpu" || dlopen(library, RTLD_NOW | RTLD_GLOBAL) != nullptr, dlerror());
  return name;
}
