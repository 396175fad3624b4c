#include "analyzer/system/binary_file.h"

#include <cstring>
#include <fstream>

namespace layerdiff {
namespace {

constexpr size_t kExcerpt = 256;
constexpr size_t kBlock = size_t{1} << 20;

std::string read_block(std::ifstream& stream, size_t offset, size_t size) {
  std::string block(size, '\0');
  stream.clear();
  stream.seekg(static_cast<std::streamoff>(offset)).read(block.data(), static_cast<std::streamsize>(size));
  block.resize(stream.gcount());
  return block;
}

std::ifstream open_if_regular(const fs::path& file) {
  std::error_code unreadable;
  return fs::is_regular_file(file, unreadable) ? std::ifstream(file, std::ios::binary) : std::ifstream();
}

}  // namespace

std::optional<std::string> text_after(const fs::path& file, std::string_view marker) {
  std::ifstream stream = open_if_regular(file);
  for (size_t offset = 0;; offset += kBlock) {
    const std::string block = read_block(stream, offset, kBlock + marker.size());
    if (block.empty()) return std::nullopt;
    if (const void* found = ::memmem(block.data(), block.size(), marker.data(), marker.size())) {
      return read_block(stream, offset + (static_cast<const char*>(found) - block.data()) + marker.size(),
                        kExcerpt);
    }
  }
}

std::string start_of(const fs::path& file) {
  std::ifstream stream = open_if_regular(file);
  return read_block(stream, 0, kExcerpt);
}

}  // namespace layerdiff
