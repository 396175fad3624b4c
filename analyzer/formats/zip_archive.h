#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

struct zip;

namespace layerdiff {

// Failures throw Error.
class ZipArchive {
 public:
  explicit ZipArchive(std::filesystem::path path);

  const std::vector<std::string>& members() const { return members_; }
  // Checks the member's checksum.
  std::string read(const std::string& member);

 private:
  zip* opened();

  std::filesystem::path path_;
  std::vector<std::string> members_;
  std::weak_ptr<zip> handle_;
};

}  // namespace layerdiff
