// Which release of LibTorch a library or a set of headers is.
#pragma once

#include <array>
#include <optional>

#include "analyzer/system/words.h"

namespace layerdiff {

// Major, minor and patch.
using Release = std::array<int, 3>;

std::string to_string(const Release& release);

bool holds_headers(const fs::path& include);
std::optional<Release> release_of_headers(const fs::path& include);

// Only its code knows, so another process loads it and asks. Throws Error.
Release release_of_library(const fs::path& library);

// The include/ that `--headers` names, or that is in the directory that it names. Empty for no name. Throws
// Error.
fs::path named_headers(const fs::path& directory);

}  // namespace layerdiff
