// Compiles the LibTorch-bound libraries, once for each LibTorch, into the user's cache.
#pragma once

#include "analyzer/system/libtorch.h"

namespace layerdiff {

// Both return the library, building it first if need be. They throw Error with the cause and the way out.
std::filesystem::path ensure_backend(const LibTorch& libtorch);
std::filesystem::path ensure_replay_engine(const LibTorch& libtorch);

// What a build needs. Each throws as a build would, and changes nothing.
std::filesystem::path usable_headers(const LibTorch& libtorch);
std::string usable_compiler();  // its name and version
std::filesystem::path usable_cache();

}  // namespace layerdiff
