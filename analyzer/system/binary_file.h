// Reads facts out of a program or a library without loading it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace layerdiff {

// What follows the first `marker` in the file, up to 256 bytes. Empty if the file lacks it or cannot be read.
std::optional<std::string> text_after(const std::filesystem::path& file, std::string_view marker);

// Up to 256 bytes, which is as much as the kernel reads to tell how a file is run.
std::string start_of(const std::filesystem::path& file);

}  // namespace layerdiff
