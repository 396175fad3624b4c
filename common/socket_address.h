#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <string_view>

namespace layerdiff {

// Names the socket on which `layerdiff run` takes requests for a backend. A request is the path of
// libtorch_cpu.so in one packet; the connection closes when the build is over.
constexpr const char* kBuilderVariable = "LAYERDIFF_BUILDER";

inline sockaddr_un socket_address(std::string_view path) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  return address;
}

}  // namespace layerdiff
