// Finds LibTorch installations without loading them, and compiles what is bound to each into the user's
// cache.
#pragma once

#include <optional>

#include "analyzer/system/release.h"

namespace layerdiff {

constexpr const char* kLibTorchFile = "libtorch_cpu.so";

struct LibTorch {
  fs::path library;  // libtorch_cpu.so
  std::string key;

  // Takes the library, its directory, or the directory above. Throws Error.
  static LibTorch at(const fs::path& path);

  // Where its headers belong: a wheel, a conda package and a zip all have lib/ and include/ side by side.
  fs::path include_directory() const { return library.parent_path().parent_path() / "include"; }
  Release release() const;  // throws Error
  bool uses_cxx11_abi() const;
};

// Why `copy` cannot stand in for the LibTorch that a program loads. Empty if it can.
std::string copy_mismatch(const LibTorch& copy, const LibTorch& loaded);

// <prefix>/lib/layerdiff of this installation.
fs::path home_directory();

std::optional<LibTorch> imported_libtorch(const std::string& python);

// The one that the user names in LAYERDIFF_LIBTORCH, else the torch beside this package or on PATH.
std::optional<LibTorch> default_libtorch();

// One to replay with. A trace is untrusted, so its keys only choose among those that this user has built for.
std::optional<LibTorch> libtorch_for_replay(const Names& preferred_keys);

// Names the library in a directory that holds what was built for it.
constexpr const char* kLibTorchLink = "libtorch";

// Both return the library, building it first if need be. They throw Error with the cause and the way out.
// `headers` serve a LibTorch that has none. Its engine is then built too, since `compare` is not given them.
fs::path ensure_backend(const LibTorch& libtorch, const fs::path& headers);
fs::path ensure_replay_engine(const LibTorch& libtorch);

// What a build needs. Each throws as a build would, and changes nothing.
fs::path usable_headers(const LibTorch& libtorch, const fs::path& given);
std::string usable_compiler();  // its name and version
fs::path usable_cache();

}  // namespace layerdiff
