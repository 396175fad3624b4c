#include "analyzer/system/builder.h"

#include <fmt/format.h>

#include <fstream>
#include <iterator>
#include <sstream>

#include "analyzer/system/subprocess.h"
#include "analyzer/system/terminal.h"
#include "common/installation.h"
#include "recorder/error.h"
#include "recorder/file.h"

namespace layerdiff {
namespace fs = std::filesystem;
namespace {

struct Component {
  std::string_view description;
  std::string_view source;
  std::string_view library;
};

fs::path include_directory(const LibTorch& libtorch) {
  const fs::path include = libtorch.library.parent_path().parent_path() / "include";
  if (fs::exists(include / "ATen/record_function.h")) return include;
  throw Error(
      fmt::format("{} has no headers beside it. Name a complete copy of the same LibTorch once: "
                  "layerdiff hook-path --libtorch DIR",
                  libtorch.library.string()));
}

bool uses_cxx11_abi(const LibTorch& libtorch) {
  std::ostringstream c10;
  c10 << std::ifstream(libtorch.library.parent_path() / "libc10.so", std::ios::binary).rdbuf();
  return c10.view().find("_ZN3c105ErrorC1ENS_14SourceLocationESs") == std::string_view::npos;
}

std::vector<std::string> compile_command(const LibTorch& libtorch, const Component& component,
                                         const fs::path& output) {
  std::istringstream chosen(environment_variable("CXX"));
  std::vector<std::string> command(std::istream_iterator<std::string>(chosen), {});
  if (command.empty()) command = {"c++"};
  const fs::path sources = home_directory() / "src";
  // Without NDEBUG, at::RecordFunction has another layout. No rpath: the host's LibTorch is already loaded.
  command.insert(command.end(), {"-std=c++20",
                                 "-O1",
                                 "-DNDEBUG",
                                 "-fPIC",
                                 "-shared",
                                 "-fvisibility=hidden",
                                 "-w",
                                 fmt::format("-D_GLIBCXX_USE_CXX11_ABI={:d}", uses_cxx11_abi(libtorch)),
                                 "-I",
                                 sources,
                                 "-isystem",
                                 include_directory(libtorch),
                                 sources / component.source,
                                 "-o",
                                 output,
                                 "-L",
                                 libtorch.library.parent_path(),
                                 "-Wl,--no-as-needed",
                                 "-ltorch_cpu",
                                 "-lc10",
                                 "-ldl"});
  return command;
}

fs::path ensure(const LibTorch& libtorch, const Component& component) {
  if (auto built = find_built(home_directory(), libtorch.key, component.library)) return *built;
  const fs::path directory = cache_directory() / libtorch.key;
  if (fs::create_directories(cache_directory())) fs::permissions(cache_directory(), fs::perms::owner_all);
  fs::create_directory(directory);
  const File lock = File::open(directory);
  lock.lock();
  fs::path library = directory / component.library;
  if (fs::exists(library)) return library;  // another process built it while this one waited

  const fs::path partial = library.string() + ".partial";
  const std::vector<std::string> command = compile_command(libtorch, component, partial);
  tell(fmt::format("building the {} for {}; this happens once and takes under a minute",
                   component.description, libtorch.library.parent_path().parent_path().string()));
  const auto compiled = run_helper(command);
  if (!compiled) {
    throw Error(fmt::format("cannot build the {}: there is no compiler '{}'. Install g++, or set CXX",
                            component.description, command[0]));
  }
  if (!compiled->succeeded) {
    throw Error(fmt::format("cannot build the {}, which needs C++20 and LibTorch 2.4 or later:\n{}",
                            component.description, compiled->output.substr(0, 4000)));
  }
  fs::remove(directory / kLibTorchLink);
  fs::create_symlink(libtorch.library, directory / kLibTorchLink);
  fs::rename(partial, library);
  return library;
}

}  // namespace

fs::path ensure_backend(const LibTorch& libtorch) {
  return ensure(libtorch, {"hook's backend", "hook/backend/backend.cpp", kBackendLibrary});
}

fs::path ensure_replay_engine(const LibTorch& libtorch) {
  return ensure(libtorch, {"replay engine", "analyzer/engine/engine.cpp", kReplayLibrary});
}

}  // namespace layerdiff
