#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <iterator>
#include <sstream>

#include "analyzer/system/binary_file.h"
#include "analyzer/system/libtorch.h"
#include "analyzer/system/subprocess.h"
#include "analyzer/system/terminal.h"
#include "common/installation.h"
#include "recorder/error.h"
#include "recorder/file.h"

namespace layerdiff {
namespace {

struct Component {
  std::string_view description;
  std::string_view source;
  std::string_view library;
};

constexpr Component kBackend{"hook's backend", "hook/backend/backend.cpp", kBackendLibrary};
constexpr Component kEngine{"replay engine", "analyzer/engine/engine.cpp", kReplayLibrary};

constexpr Release kOldestRelease{2, 4, 0};

Names compiler_with(std::initializer_list<std::string> arguments) {
  std::istringstream chosen(environment_variable("CXX"));
  Names command(std::istream_iterator<std::string>(chosen), {});
  if (command.empty()) command = {"c++"};
  command.insert(command.end(), arguments);
  return command;
}

void create_private_directories(const fs::path& directory) {
  if (!fs::exists(directory.parent_path())) create_private_directories(directory.parent_path());
  if (::mkdir(directory.c_str(), S_IRWXU) != 0 && errno != EEXIST) fail("create", directory);
}

// `compare` finds a LibTorch to replay with by this link. The one that it named may have been deleted.
void link_if_missing(const fs::path& directory, const LibTorch& libtorch) {
  const fs::path link = directory / kLibTorchLink;
  std::error_code ignored;  // an installation may be read-only, and another process may get there first
  if (fs::exists(link, ignored) && LibTorch::at(fs::canonical(link)).key == libtorch.key) return;
  fs::remove(link, ignored);
  fs::create_symlink(libtorch.library, link, ignored);
}

Names compile_command(const LibTorch& libtorch, const fs::path& headers, const Component& component,
                      const fs::path& output) {
  const fs::path sources = home_directory() / "src";
  // Without NDEBUG, at::RecordFunction has another layout. No rpath: the host's LibTorch is already loaded.
  return compiler_with({"-std=c++20",
                        "-O1",
                        "-DNDEBUG",
                        "-fPIC",
                        "-shared",
                        "-fvisibility=hidden",
                        "-w",
                        fmt::format("-D_GLIBCXX_USE_CXX11_ABI={:d}", libtorch.uses_cxx11_abi()),
                        "-I",
                        sources,
                        "-isystem",
                        usable_headers(libtorch, headers),
                        sources / component.source,
                        "-o",
                        output,
                        "-L",
                        libtorch.library.parent_path(),
                        "-Wl,--no-as-needed",
                        "-ltorch_cpu",
                        "-lc10",
                        "-ldl"});
}

fs::path build(const LibTorch& libtorch, const fs::path& headers, const Component& component) {
  const fs::path directory = usable_cache() / libtorch.key;
  fs::path library = directory / component.library;
  // The name is this process's own, since a file system may have no locks, and a compiler may outlive its
  // parent.
  const fs::path partial = fmt::format("{}.{}.partial", library.string(), ::getpid());
  const Names command = compile_command(libtorch, headers, component, partial);
  usable_compiler();

  create_private_directories(directory);
  private_cache_directory();  // someone else may have created it first
  const File lock = File::open(directory);
  lock.lock();
  if (fs::exists(library)) return library;  // another process built it while this one waited
  tell(fmt::format("building the {} for {}; this happens once and takes under a minute",
                   component.description, libtorch.library.parent_path().parent_path().string()));
  const Finished compiled = run_helper(command).value_or(Finished{});
  if (!compiled.succeeded) {
    fs::remove(partial);
    throw Error("the compiler failed:\n" + compiled.output.substr(0, 4000));
  }
  fs::permissions(partial, fs::perms::owner_all);
  fs::rename(partial, library);
  return library;
}

fs::path ensure(const LibTorch& libtorch, const fs::path& headers, const Component& component) try {
  const auto built = find_built(home_directory(), libtorch.key, component.library);
  fs::path library = built ? *built : build(libtorch, headers, component);
  link_if_missing(library.parent_path(), libtorch);
  return library;
} catch (const std::exception& error) {
  throw Error(fmt::format("cannot build the {}: {}", component.description, error.what()));
}

}  // namespace

fs::path usable_headers(const LibTorch& libtorch, const fs::path& given) {
  const Release release = libtorch.release();
  const std::string is = fmt::format("{} is LibTorch {}", libtorch.library.string(), to_string(release));
  if (release < kOldestRelease)
    throw Error(is + ". Upgrade it to " + to_string(kOldestRelease) + " or later");
  if (holds_headers(libtorch.include_directory())) return libtorch.include_directory();
  const auto offered = given.empty() ? std::nullopt : release_of_headers(given);
  if (offered == release) return given;
  // The wheel for one Python has the same headers as any other's, and need not suit the user's.
  throw Error(fmt::format(
      "{0}, and {1}. Fetch its own, and name them to `layerdiff run` or `layerdiff hook-path` once: "
      "pip install --no-deps --only-binary=:all: --python-version 3.12 --target torch-{2} torch=={2}, "
      "then --headers torch-{2}/torch/include",
      is,
      offered ? fmt::format("the headers in {} are those of {}", given.string(), to_string(*offered))
              : "has no headers",
      to_string(release)));
}

std::string usable_compiler() {
  const Names command = compiler_with({"--version"});
  const auto version = run_helper(command);
  if (!version) throw Error(fmt::format("there is no compiler '{}'. Install g++, or set CXX", command[0]));
  const auto trial =
      run_helper(compiler_with({"-std=c++20", "-fsyntax-only", "-include", "span", "-xc++", "/dev/null"}));
  if (!trial || !trial->succeeded) {
    throw Error(fmt::format("'{}' cannot compile C++20. Install g++ 11 or later, or set CXX", command[0]));
  }
  return version->output.substr(0, version->output.find('\n'));
}

fs::path usable_cache() {
  fs::path cache = private_cache_directory(), existing = cache;
  for (std::error_code unreadable; !fs::exists(existing, unreadable);) existing = existing.parent_path();
  if (::access((existing / ".").c_str(), W_OK) != 0) {
    throw Error("cannot write to " + existing.string() + ". Set LAYERDIFF_CACHE to a directory of your own");
  }
  return cache;
}

fs::path ensure_backend(const LibTorch& libtorch, const fs::path& headers) {
  fs::path backend = ensure(libtorch, headers, kBackend);
  if (!headers.empty() && !holds_headers(libtorch.include_directory())) ensure(libtorch, headers, kEngine);
  return backend;
}

fs::path ensure_replay_engine(const LibTorch& libtorch) { return ensure(libtorch, {}, kEngine); }

}  // namespace layerdiff
