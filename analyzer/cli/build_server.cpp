#include "analyzer/cli/build_server.h"

#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>

#include "analyzer/system/libtorch.h"
#include "analyzer/system/terminal.h"
#include "common/socket_address.h"

namespace layerdiff {

BuildServer::BuildServer(fs::path headers) : headers_(std::move(headers)) {
  // Not TMPDIR, which may be too long for a socket's address.
  std::string pattern = "/tmp/layerdiff-XXXXXX";
  if (::mkdtemp(pattern.data()) == nullptr)
    return;  // the hook then prints the command that builds its backend
  directory_ = pattern;
  socket_ = ::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  const sockaddr_un name = socket_address(address());
  if (::bind(socket_, reinterpret_cast<const sockaddr*>(&name), sizeof name) != 0 ||
      ::listen(socket_, SOMAXCONN) != 0) {
    ::close(socket_);
    socket_ = -1;
  }
}

BuildServer::~BuildServer() {
  ::close(socket_);
  std::error_code ignored;
  fs::remove_all(directory_, ignored);
}

void BuildServer::build(const fs::path& libtorch) {
  try {
    const LibTorch found = LibTorch::at(libtorch);
    if (tried_.insert(found.library).second) ensure_backend(found, headers_);
  } catch (const std::exception& error) {
    has_failed_ = true;
    tell(error.what());
  }
}

void BuildServer::serve_one() {
  const int connection = ::accept4(socket_, nullptr, nullptr, SOCK_CLOEXEC);
  std::array<char, PATH_MAX> path{};
  if (::recv(connection, path.data(), path.size() - 1, 0) > 0) build(path.data());
  ::close(connection);
}

}  // namespace layerdiff
