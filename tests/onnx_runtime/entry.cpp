// How host.cpp comes by the runtime.
#include <dlfcn.h>
#include <onnxruntime_c_api.h>

const OrtApiBase* api_base() {
#ifdef OPENS
  return reinterpret_cast<const OrtApiBase* (*)()>(
      dlsym(dlopen(OPENS, RTLD_NOW | RTLD_LOCAL), "OrtGetApiBase"))();
#else
  return OrtGetApiBase();
#endif
}
