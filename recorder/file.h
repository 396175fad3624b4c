#pragma once

#include <filesystem>

#include "recorder/hash.h"

namespace layerdiff {

// A descriptor that is private to the user and closed on exec. Failures throw Error with the path.
class File {
 public:
  static File create(const std::filesystem::path& path);
  static File open(const std::filesystem::path& path);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  void append(Bytes bytes);
  // False if the file ends first.
  bool read_at(uint64_t offset, std::span<std::byte> into) const;
  uint64_t size() const;
  // Waits for an advisory lock, held until the file closes. Where the file system has none, goes on without.
  void lock() const;

 private:
  File(std::filesystem::path path, int flags);

  std::filesystem::path path_;
  int descriptor_;
};

// Throws Error for errno.
[[noreturn]] void fail(std::string_view action, const std::filesystem::path& path);

}  // namespace layerdiff
