#include "analyzer/system/host_program.h"

#include <elf.h>
#include <sys/stat.h>
#include <unistd.h>

#include <map>
#include <sstream>

#include "analyzer/system/binary_file.h"
#include "analyzer/system/subprocess.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

// LibTorch registers every operator by its schema, so a copy has this text even when it is stripped.
constexpr std::string_view kSchemaText = "native_batch_norm(Tensor input";

constexpr std::string_view kGgmlFile = "libggml-base.so";
// One of ggml's assertions, which a build keeps.
constexpr std::string_view kGgmlText = "view_src == NULL || data_size == 0";

// By name, with an empty path for one that the dynamic linker cannot find.
using Libraries = std::map<std::string, fs::path>;

bool is_binary(const fs::path& path) { return start_of(path).starts_with(ELFMAG); }

Libraries needed_libraries(const fs::path& binary) {
  constexpr std::string_view kArrow = " => ";
  Libraries libraries;
  std::istringstream lines(run_helper({"ldd", fs::absolute(binary)}).value_or(Finished{}).output);
  for (std::string line; std::getline(lines >> std::ws, line);) {
    const size_t arrow = line.find(kArrow), address = line.rfind(" (0x"), begin = arrow + kArrow.size();
    if (arrow == std::string::npos) continue;
    libraries[line.substr(0, arrow)] =
        address == std::string::npos ? "" : line.substr(begin, address - begin);
  }
  return libraries;
}

std::optional<LibTorch> libtorch_among(const Libraries& libraries) {
  const auto found = libraries.find(kLibTorchFile);
  if (found == libraries.end() || found->second.empty()) return std::nullopt;
  return LibTorch::at(found->second);
}

bool links(const Libraries& libraries, std::string_view file) {
  return std::ranges::any_of(libraries, [&](const auto& it) { return it.first.starts_with(file); });
}

bool changes_identity(const fs::path& binary) {
  struct stat status{};
  return ::stat(binary.c_str(), &status) == 0 &&
         (((status.st_mode & S_ISUID) != 0 && status.st_uid != ::getuid()) ||
          ((status.st_mode & S_ISGID) != 0 && status.st_gid != ::getgid()));
}

std::string obstacle_in(const fs::path& binary, const Libraries& libraries) {
  if (changes_identity(binary)) {
    return binary.string() + " is set-user-ID or set-group-ID, so the dynamic linker ignores LD_PRELOAD. " +
           "Record a copy without that bit";
  }
  if (libraries.contains(kLibTorchFile)) {
    for (const auto& [name, path] : libraries) {
      if (!path.empty()) continue;
      return "the dynamic linker cannot find the " + name + " that " + binary.string() +
             " needs. Add its directory to LD_LIBRARY_PATH";
    }
    return "";
  }
  std::vector<fs::path> parts{binary};
  for (const auto& [name, path] : libraries) parts.push_back(path);
  if (!links(libraries, kGgmlFile) && text_after(binary, kGgmlText)) {
    return "ggml is linked statically into " + binary.string() +
           ", where the hook cannot see its graphs. Build it with -DBUILD_SHARED_LIBS=ON to record it";
  }
  for (const fs::path& part : parts) {
    if (!text_after(part, kSchemaText)) continue;
    return "LibTorch is linked statically into " + part.string() +
           ", where the hook cannot see its operators. Link against libtorch_cpu.so to record it";
  }
  return "";
}

// The interpreter, if the program is one or is a script for one.
std::optional<fs::path> python_for(const fs::path& path) {
  const auto is_python = [](const fs::path& program) {
    return program.filename().string().starts_with("python");
  };
  if (const std::string start = start_of(path); start.starts_with("#!")) {
    std::istringstream words(start.substr(2, start.find('\n') - 2));
    for (std::string word; words >> word;) {
      if (is_python(word)) return find_program(word);
    }
  }
  if (path.extension() == ".py") return find_program("python3");
  return is_python(path) ? std::optional(path) : std::nullopt;
}

}  // namespace

fs::path named_program(const std::string& name) {
  return fs::is_regular_file(name) ? fs::absolute(name) : find_program(name);
}

std::optional<LibTorch> linked_libtorch(const fs::path& path) {
  return is_binary(path) ? libtorch_among(needed_libraries(path)) : std::nullopt;
}

HostProgram inspect_program(const fs::path& path) {
  if (!fs::exists(path)) throw Error(path.string() + " does not exist");
  if (fs::is_directory(path))
    throw Error(path.string() + " is a directory; name a LibTorch with --libtorch DIR");
  if (path.filename() == kLibTorchFile) return {path, LibTorch::at(path), "is LibTorch"};
  HostProgram host{path, std::nullopt, "is not linked to LibTorch"};
  if (const auto python = python_for(path)) {
    host.libtorch = imported_libtorch(*python);
    host.relation = (*python == path ? "is a Python that " : "is run by " + python->string() + ", which ") +
                    std::string(host.libtorch ? "has torch" : "has no torch");
  } else if (is_binary(path)) {
    const Libraries libraries = needed_libraries(path);
    host.libtorch = libtorch_among(libraries);
    host.obstacle = obstacle_in(path, libraries);
    host.links_onnx_runtime = links(libraries, "libonnxruntime.so");
    host.links_ggml = links(libraries, kGgmlFile);
    if (host.links_ggml) host.relation = "is linked to ggml";
    if (host.links_onnx_runtime) host.relation = "is linked to ONNX Runtime";
    if (libraries.contains(kLibTorchFile)) host.relation = "is linked to LibTorch";
  } else {
    host.relation = start_of(path).starts_with("#!") ? "is a script" : "is neither a binary nor a script";
  }
  return host;
}

}  // namespace layerdiff
