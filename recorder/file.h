#pragma once

#include <filesystem>
#include <optional>

#include "recorder/hash.h"

namespace layerdiff {

// A descriptor that is private to the user and closed on exec. Failures throw Error with the path.
class File {
 public:
  static File create(const std::filesystem::path& path);
  static File open(const std::filesystem::path& path);
  // For writing and reading. It has no name, and so goes when it is closed.
  static File temporary();

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  // Refuses a descriptor that the host has closed, and perhaps reused for a file of its own.
  void append(Bytes bytes);
  // False if the file ends first.
  bool read_at(uint64_t offset, std::span<std::byte> into) const;
  uint64_t size() const;
  // Waits for an advisory lock, held until the file closes. Where the file system has none, goes on without.
  void lock() const;

 private:
  File(std::filesystem::path path, int flags);
  bool is_still_ours() const;

  using Identity = std::pair<uint64_t, uint64_t>;  // device and inode

  std::filesystem::path path_;
  int descriptor_;
  std::optional<Identity> created_;
};

// Gives this thread, and those that it starts, an empty descriptor table of their own. Needs Linux 5.9.
void leave_descriptor_table();

// Throws Error for errno.
[[noreturn]] void fail(std::string_view action, const std::filesystem::path& path);

}  // namespace layerdiff
