// Where layerdiff's own files and the libraries built for each LibTorch are.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "recorder/hash.h"

namespace layerdiff {

constexpr std::string_view kBackendLibrary = "liblayerdiff_backend.so";
constexpr std::string_view kReplayLibrary = "liblayerdiff_replay.so";

// LibTorch has no build id. Its first page holds the exact size of every segment, and reads the same from
// the file and from memory, so a library replaced on disk under a running process is still told apart.
constexpr size_t kLibTorchKeyBytes = 4096;
std::string libtorch_key(Bytes first_page);

// Holds one directory per LibTorch key. It is specific to this build of layerdiff.
// Its libraries get loaded, so this throws Error if someone else could have put them there.
std::filesystem::path private_cache_directory();

// `home` is <prefix>/lib/layerdiff.
std::optional<std::filesystem::path> find_built(const std::filesystem::path& home, const std::string& key,
                                                std::string_view library);

// Changes when the file is rebuilt; empty if it is gone.
std::string file_stamp(const std::filesystem::path& path);

// For a command that the user may paste into a shell.
std::string shell_quoted(std::string_view word);

}  // namespace layerdiff
