#include "analyzer/system/libtorch.h"

#include <algorithm>
#include <array>

#include "analyzer/system/subprocess.h"
#include "common/installation.h"
#include "recorder/error.h"
#include "recorder/file.h"

namespace layerdiff {
namespace fs = std::filesystem;
namespace {

constexpr const char* kLibrary = "libtorch_cpu.so";

std::optional<fs::path> library_below(const fs::path& path) {
  for (const fs::path& candidate : {path / kLibrary, path / "lib" / kLibrary}) {
    if (std::error_code unreadable; fs::is_regular_file(candidate, unreadable)) return candidate;
  }
  return std::nullopt;
}

std::optional<LibTorch> if_present(const fs::path& path) {
  return library_below(path) ? std::optional(LibTorch::at(path)) : std::nullopt;
}

std::optional<LibTorch> imported_by(const std::string& python) {
  const auto found = run_helper(
      {python, "-c",
       "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0], end='')"});
  if (!found || !found->succeeded) return std::nullopt;
  return if_present(found->output.substr(found->output.rfind('\n') + 1));
}

std::vector<LibTorch> built_for() {
  std::vector<LibTorch> known;
  for (const fs::path& directory : {home_directory() / "built", cache_directory()}) {
    std::error_code missing;
    for (const auto& entry : fs::directory_iterator(directory, missing)) {
      if (auto found = if_present(fs::read_symlink(entry.path() / kLibTorchLink, missing).parent_path())) {
        if (found->key == entry.path().filename()) known.push_back(std::move(*found));
      }
    }
  }
  return known;
}

std::optional<LibTorch> chosen_by_user() {
  const std::string chosen = environment_variable("LAYERDIFF_LIBTORCH");
  return chosen.empty() ? std::nullopt : std::optional(LibTorch::at(chosen));
}

}  // namespace

LibTorch LibTorch::at(const fs::path& path) {
  const auto library = library_below(path.filename() == kLibrary ? fs::absolute(path).parent_path() : path);
  std::array<std::byte, kLibTorchKeyBytes> first_page{};
  if (!library || !File::open(*library).read_at(0, first_page)) {
    throw Error(path.string() + " is not a LibTorch: it has no lib/" + kLibrary);
  }
  return {fs::canonical(*library), libtorch_key(first_page)};
}

fs::path home_directory() {
  return fs::canonical("/proc/self/exe").parent_path().parent_path() / "lib/layerdiff";
}

std::optional<LibTorch> linked_libtorch(const std::string& program) {
  const auto found = run_helper({"ldd", fs::absolute(find_program(program))});
  const std::string marker = std::string(kLibrary) + " => ";
  const size_t entry = found ? found->output.find(marker) : std::string::npos;
  if (!found || entry == std::string::npos) return std::nullopt;
  const size_t begin = entry + marker.size();
  const std::string line = found->output.substr(begin, found->output.find('\n', begin) - begin);
  return if_present(fs::path(line.substr(0, line.rfind(" (0x"))).parent_path());
}

std::optional<LibTorch> libtorch_of(const std::string& program) {
  const fs::path path = find_program(program);
  if (path.filename() == kLibrary) return LibTorch::at(path);
  return path.filename().string().starts_with("python") ? imported_by(path) : linked_libtorch(path);
}

std::optional<LibTorch> default_libtorch() {
  if (auto chosen = chosen_by_user()) return chosen;
  // In a wheel, home is site-packages/layerdiff/_native/lib/layerdiff.
  if (auto sibling = if_present(home_directory() / "../../../../torch")) return sibling;
  return imported_by("python3");
}

std::optional<LibTorch> libtorch_for_replay(const std::vector<std::string>& preferred_keys) {
  if (auto chosen = chosen_by_user()) return chosen;
  const std::vector<LibTorch> known = built_for();
  for (const std::string& key : preferred_keys) {
    if (const auto found = std::ranges::find(known, key, &LibTorch::key); found != known.end()) return *found;
  }
  return known.empty() ? default_libtorch() : known.front();
}

}  // namespace layerdiff
