#pragma once

#include <cstdlib>

#include "recorder/file.h"

namespace layerdiff {

// Private to the user, and removed with all that it holds. Throws Error.
class ScratchDirectory {
 public:
  ScratchDirectory() {
    std::string name = std::filesystem::temp_directory_path() / "layerdiff-XXXXXX";
    if (::mkdtemp(name.data()) == nullptr) fail("create", name);
    path_ = name;
  }
  ScratchDirectory(const ScratchDirectory&) = delete;
  ~ScratchDirectory() {
    std::error_code left_behind;
    std::filesystem::remove_all(path_, left_behind);
  }

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace layerdiff
