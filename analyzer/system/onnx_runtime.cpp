#include "analyzer/system/onnx_runtime.h"

#include <dlfcn.h>

#include "analyzer/system/libtorch.h"
#include "analyzer/system/subprocess.h"
#include "recorder/directory.h"

namespace layerdiff {
namespace {

constexpr std::string_view kRuntimeFile = "libonnxruntime.so";

// In an unpacked release, a conda prefix or Python's package. Empty if there is none.
fs::path runtime_below(const fs::path& root) {
  for (const fs::path& directory : {root, root / "lib", root / "capi"}) {
    std::error_code missing;
    for (const auto& entry : fs::directory_iterator(directory, missing)) {
      if (entry.path().filename().string().starts_with(kRuntimeFile)) return entry.path();
    }
  }
  return {};
}

void* open_runtime() {
  if (const fs::path chosen = environment_variable("LAYERDIFF_ONNXRUNTIME"); !chosen.empty()) {
    const fs::path file = fs::is_directory(chosen) ? runtime_below(chosen) : fs::absolute(chosen);
    if (file.empty())
      throw Error("LAYERDIFF_ONNXRUNTIME names " + chosen.string() + ", which has no libonnxruntime.so");
    if (void* library = dlopen(file.c_str(), RTLD_NOW)) return library;
    throw Error(std::string("cannot load LAYERDIFF_ONNXRUNTIME: ") + dlerror());
  }
  // In a wheel, home is site-packages/layerdiff/_native/lib/layerdiff.
  fs::path file = runtime_below(home_directory() / "../../../../onnxruntime");
  if (file.empty()) file = runtime_below(package_directory("python3", "onnxruntime").value_or("/dev/null"));
  for (const fs::path& name : {file, fs::path("libonnxruntime.so.1"), fs::path(kRuntimeFile)}) {
    if (void* library = name.empty() ? nullptr : dlopen(name.c_str(), RTLD_NOW)) return library;
  }
  throw Error(
      "running an ONNX file needs ONNX Runtime, and none was found. Install it with `pip install --upgrade "
      "onnxruntime`, "
      "or name its libonnxruntime.so in LAYERDIFF_ONNXRUNTIME");
}

}  // namespace

ort::Api recording_onnx_runtime(const fs::path& trace) {
  ::setenv("ORT_DISABLE_TELEMETRY", "1", 1);  // a comparison tells nobody of the user's model
  const auto entry = reinterpret_cast<const ort::ApiBase* (*)()>(dlsym(open_runtime(), ort::kEntrySymbol));
  if (entry == nullptr) throw Error(std::string("that library is no ONNX Runtime: ") + dlerror());
  const fs::path recorder = home_directory() / ort::kRecorderLibrary;
  if (!fs::exists(recorder))
    throw Error("this layerdiff was built without protobuf, which it needs for ONNX");
  void* library = dlopen(recorder.c_str(), RTLD_NOW);
  if (library == nullptr) throw Error(dlerror());
  for (const char* selection : {"LAYERDIFF_MODULES", "LAYERDIFF_RUNS"}) ::unsetenv(selection);
  ::setenv("LAYERDIFF_OUT", trace.c_str(), 1);
  ::setenv("LAYERDIFF_RECORDING", new_recording_id().c_str(), 1);
  const ort::ApiBase* base = reinterpret_cast<ort::Wrap>(dlsym(library, ort::kWrapSymbol))(entry());
  if (base == entry()) throw Error("this ONNX Runtime cannot be recorded, for the reason above");
  return {base->get_api(ort::kOldestVersion)};
}

}  // namespace layerdiff
