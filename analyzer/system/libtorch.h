// Finds LibTorch installations without loading them.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace layerdiff {

struct LibTorch {
  std::filesystem::path library;  // libtorch_cpu.so
  std::string key;

  // Takes the library, its directory, or the directory above. Throws Error.
  static LibTorch at(const std::filesystem::path& path);
};

// <prefix>/lib/layerdiff of this installation.
std::filesystem::path home_directory();

std::optional<LibTorch> linked_libtorch(const std::string& program);
// The same, or the one that a Python interpreter would import.
std::optional<LibTorch> libtorch_of(const std::string& program);

// The one that the user names in LAYERDIFF_LIBTORCH, else the torch beside this package or on PATH.
std::optional<LibTorch> default_libtorch();

// One to replay with. A trace is untrusted, so its keys only choose among those that this user has built for.
std::optional<LibTorch> libtorch_for_replay(const std::vector<std::string>& preferred_keys);

// Names the library in a directory that holds what was built for it.
constexpr const char* kLibTorchLink = "libtorch";

}  // namespace layerdiff
