#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace layerdiff {

// The least of the machine's memory, `ulimit -v`, `ulimit -d` and the container's limit, in bytes.
uint64_t allowed_memory();

// Uninitialised room for a tensor. Throws Error if there is not enough.
std::shared_ptr<std::byte> allocate_values(uint64_t bytes);

}  // namespace layerdiff
