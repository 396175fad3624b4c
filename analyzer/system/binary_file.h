// Reads facts out of a program or a library without loading it.
#pragma once

#include <optional>

#include "analyzer/system/words.h"

namespace layerdiff {

// What follows the first `marker` in the file, up to 256 bytes. Empty if the file lacks it or cannot be read.
std::optional<std::string> text_after(const fs::path& file, std::string_view marker);

// Up to 256 bytes, which is as much as the kernel reads to tell how a file is run.
std::string start_of(const fs::path& file);

}  // namespace layerdiff
