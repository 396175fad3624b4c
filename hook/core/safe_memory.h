// Reads of this process's memory that fail, and do not crash, when it is gone.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace layerdiff {

bool read_memory(uintptr_t address, std::span<std::byte> into);
std::optional<uintptr_t> read_word(uintptr_t address);
std::optional<std::string> read_c_string(uintptr_t address);

bool is_readable(std::span<const std::byte> memory);

}  // namespace layerdiff
