// What the readers and writers of tensor files share.
#pragma once

#include <functional>
#include <unordered_map>

#include "analyzer/tensor/array.h"

namespace layerdiff {

// Throws Error for a shape that no tensor can have, or that does not fit in this machine's memory.
Geometry checked_geometry(DType dtype, const Shape& shape);
void require_memory(uint64_t bytes);

// At most `size` bytes.
std::string read_part(const fs::path& path, uint64_t offset, uint64_t size);
// Throws Error if the file ends first.
Array read_array(const fs::path& path, uint64_t offset, const Geometry& contiguous);

using ByteSink = std::function<void(Bytes)>;
inline Bytes bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

// A file that is already there is replaced only once the new one is whole.
void write_file(const fs::path& path, const std::function<void(const ByteSink&)>& fill);

// "layer2" comes before "layer10".
bool in_natural_order(const std::string& a, const std::string& b);

// Turns names from a trace into distinct file names that stay inside their directory.
class FileNamer {
 public:
  std::string name_for(std::string_view name);

 private:
  std::unordered_map<std::string, int> uses_;
};

}  // namespace layerdiff
