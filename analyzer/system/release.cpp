#include "analyzer/system/release.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <sstream>

#include "analyzer/system/binary_file.h"
#include "analyzer/system/subprocess.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

// A std::string of either ABI starts with the address of its text. Its size has it returned through memory.
struct AnyString {
  const char* text;
  std::array<void*, 3> rest;
};

std::string configuration_of(const fs::path& library) {
  void* handle = dlopen(library.c_str(), RTLD_LAZY);
  if (handle == nullptr) throw Error(std::string(dlerror()) + ". Add its directory to LD_LIBRARY_PATH");
  for (const char* show_config : {"_ZN2at11show_configB5cxx11Ev", "_ZN2at11show_configEv"}) {
    if (void* function = dlsym(handle, show_config))
      return reinterpret_cast<AnyString (*)()>(function)().text;
  }
  return "";
}

}  // namespace

std::string to_string(const Release& release) { return fmt::to_string(fmt::join(release, ".")); }

bool holds_headers(const fs::path& include) {
  std::error_code unreadable;
  return fs::exists(include / "ATen/record_function.h", unreadable);
}

std::optional<Release> release_of_headers(const fs::path& include) {
  Release numbers{};
  for (auto* number = numbers.begin(); const std::string part : {"MAJOR", "MINOR", "PATCH"}) {
    const std::string marker = "#define TORCH_VERSION_" + part;
    // Newer releases define the numbers in a header of their own.
    auto text = text_after(include / "torch/csrc/api/include/torch/version.h", marker);
    if (!text) text = text_after(include / "torch/headeronly/version.h", marker);
    if (!text || !(std::istringstream(*text) >> *number++)) return std::nullopt;
  }
  return numbers;
}

Release release_of_library(const fs::path& library) {
  constexpr std::string_view kMarker = "TORCH_VERSION=";
  const Finished asked = run_apart([&] { return configuration_of(library); });
  if (const size_t start = asked.output.find(kMarker); asked.succeeded && start != std::string::npos) {
    Release numbers{};
    char dot = 0;
    std::istringstream text(asked.output.substr(start + kMarker.size()));
    if (text >> numbers[0] >> dot >> numbers[1] >> dot >> numbers[2]) return numbers;
  }
  throw Error(fmt::format("cannot tell which release {} is: {}", library.string(),
                          asked.succeeded || asked.output.empty() ? "it does not say" : asked.output));
}

fs::path named_headers(const fs::path& directory) {
  if (directory.empty()) return {};
  for (const fs::path& include : {directory, directory / "include", directory / "torch/include"}) {
    if (holds_headers(include) && release_of_headers(include)) return fs::absolute(include);
  }
  throw Error(
      "--headers names " + directory.string() +
      ", which is not the include/ of a LibTorch: it lacks ATen/record_function.h or torch's version.h");
}

}  // namespace layerdiff
