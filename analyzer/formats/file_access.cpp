#include "analyzer/formats/file_access.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "analyzer/system/terminal.h"
#include "recorder/error.h"
#include "recorder/file.h"

namespace layerdiff {
namespace {

constexpr size_t kMaxDimensions = 64;
constexpr size_t kMaxFileNameBytes = 200;

}  // namespace

void require_memory(uint64_t bytes) {
  const auto memory = static_cast<uint64_t>(::sysconf(_SC_PHYS_PAGES)) * ::sysconf(_SC_PAGESIZE);
  if (bytes > memory)
    throw Error(fmt::format("it needs {} MiB, which is more than this machine's memory", bytes >> 20));
}

Geometry checked_geometry(DType dtype, const Shape& shape) {
  if (shape.size() > kMaxDimensions) throw Error("a tensor has more than 64 dimensions");
  auto extent = static_cast<int64_t>(info(dtype).size);
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(extent, std::max<int64_t>(size, 1), &extent))
      throw Error("no tensor can have the shape " + to_string(shape));
  }
  Geometry geometry = Geometry::contiguous(dtype, shape);
  require_memory(geometry.dense_bytes());
  return geometry;
}

std::string read_part(const fs::path& path, uint64_t offset, uint64_t size) {
  const File file = File::open(path);
  std::string bytes(std::min(size, file.size() - std::min(offset, file.size())), '\0');
  if (!file.read_at(offset, std::as_writable_bytes(std::span(bytes))))
    throw Error("it changed while being read");
  return bytes;
}

Array read_array(const fs::path& path, uint64_t offset, const Geometry& contiguous) {
  Array array = make_array(contiguous.dtype, contiguous.shape);
  if (!File::open(path).read_at(offset, {array.data.get(), contiguous.dense_bytes()}))
    throw Error("it is cut short");
  return array;
}

void write_file(const fs::path& path, const std::function<void(const ByteSink&)>& fill) {
  if (const fs::path parent = path.parent_path(); !parent.empty()) fs::create_directories(parent);
  if (fs::exists(path) && !fs::is_regular_file(path))
    throw Error("cannot write " + path.string() + ": it is there, and is no ordinary file");
  const fs::path partial = path.parent_path() / fmt::format(".layerdiff-{}.partial", ::getpid());
  try {
    File file = File::create(partial);
    fill([&](Bytes bytes) { file.append(bytes); });
    fs::rename(partial, path);
  } catch (...) {
    std::error_code ignored;
    fs::remove(partial, ignored);
    throw;
  }
}

bool in_natural_order(const std::string& a, const std::string& b) {
  return ::strverscmp(a.c_str(), b.c_str()) < 0;
}

std::string FileNamer::name_for(std::string_view name) {
  const std::string spelled = printable(name);
  size_t end = std::min(spelled.size(), kMaxFileNameBytes);
  while (end > 0 && (spelled[end] & 0xc0) == 0x80) --end;  // so that no character is cut in two
  std::string safe;
  for (const char letter : spelled.substr(0, end)) {
    const bool is_word = (letter & 0x80) != 0 || std::isalnum(letter) != 0;
    if (is_word) safe += letter;
    if (!is_word && !safe.empty()) safe += letter == '.' || letter == '-' ? letter : '_';
  }
  safe.erase(safe.find_last_not_of("._") + 1);
  if (safe.empty()) safe = "tensor";
  const int use = ++uses_[safe];
  return use == 1 ? safe : fmt::format("{}+{}", safe, use);
}

}  // namespace layerdiff
