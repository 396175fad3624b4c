#pragma once

#include <memory>

struct zip;

#include "analyzer/system/words.h"

namespace layerdiff {

// Failures throw Error.
class ZipArchive {
 public:
  explicit ZipArchive(fs::path path);

  const Names& members() const { return members_; }
  // Checks the member's checksum, if it has one.
  std::string read(const std::string& member);

 private:
  zip* opened();

  fs::path path_;
  Names members_;
  std::weak_ptr<zip> handle_;
};

}  // namespace layerdiff
