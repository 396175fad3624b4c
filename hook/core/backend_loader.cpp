#include "hook/core/backend_loader.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "common/installation.h"
#include "common/socket_address.h"
#include "hook/libtorch_image.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

std::filesystem::path home() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&open_backend), &self);
  return std::filesystem::path(self.dli_fname).parent_path();
}

// The hook never compiles. Under `layerdiff run`, that process does it while this one waits.
void ask_for_build(const std::string& libtorch) {
  const char* builder = std::getenv(kBuilderVariable);
  if (builder == nullptr) return;
  const int connection = ::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  const sockaddr_un address = socket_address(builder);
  if (TEMP_FAILURE_RETRY(
          ::connect(connection, reinterpret_cast<const sockaddr*>(&address), sizeof address)) == 0 &&
      ::send(connection, libtorch.data(), libtorch.size(), MSG_NOSIGNAL) > 0) {
    char unused = 0;
    TEMP_FAILURE_RETRY(::recv(connection, &unused, 1, 0));
  }
  ::close(connection);
}

}  // namespace

LoadedBackend open_backend() {
  const LibTorchImage image = find_libtorch_image();
  if (image.path == nullptr) {
    throw Error(
        "LibTorch is linked statically into this program or its plugin; link against libtorch_cpu.so to "
        "record it");
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the dynamic linker gives addresses as integers
  const std::string key = libtorch_key({reinterpret_cast<const std::byte*>(image.begin), kLibTorchKeyBytes});
  const std::filesystem::path libtorch = std::filesystem::absolute(image.path).lexically_normal();
  if (!find_built(home(), key, kBackendLibrary)) ask_for_build(libtorch);
  const auto library = find_built(home(), key, kBackendLibrary);
  if (!library) {
    throw Error("there is no backend for this LibTorch yet; build it with: layerdiff hook-path " +
                shell_quoted(libtorch.string()));
  }
  void* handle = dlopen(library->c_str(), RTLD_NOW | RTLD_LOCAL);
  void* open = handle == nullptr ? nullptr : dlsym(handle, kOpenBackendSymbol);
  if (open == nullptr) throw Error(std::string("cannot load the backend: ") + dlerror());
  return {reinterpret_cast<OpenBackend>(open), key};
}

}  // namespace layerdiff
