#pragma once

#include <set>

#include "analyzer/system/words.h"

namespace layerdiff {

// Builds backends for the processes of a `layerdiff run`, whose LibTorch is known only once they load it.
class BuildServer {
 public:
  // `headers` are for a LibTorch that has none, and may be empty.
  explicit BuildServer(fs::path headers);
  BuildServer(const BuildServer&) = delete;
  ~BuildServer();

  std::string address() const { return directory_ / "socket"; }
  int descriptor() const { return socket_; }
  void serve_one();
  // Says why a build fails, and does not try it twice.
  void build(const fs::path& libtorch);
  bool has_failed() const { return has_failed_; }

 private:
  fs::path headers_;
  fs::path directory_;  // private to the user
  int socket_ = -1;
  std::set<fs::path> tried_;
  bool has_failed_ = false;
};

}  // namespace layerdiff
