#include "analyzer/system/libtorch.h"

#include <algorithm>

#include "analyzer/system/binary_file.h"
#include "analyzer/system/subprocess.h"
#include "common/installation.h"
#include "recorder/error.h"
#include "recorder/file.h"

namespace layerdiff {
namespace {

std::optional<fs::path> library_below(const fs::path& path) {
  for (const fs::path& candidate : {path / kLibTorchFile, path / "lib" / kLibTorchFile}) {
    if (std::error_code unreadable; fs::is_regular_file(candidate, unreadable)) return candidate;
  }
  return std::nullopt;
}

std::optional<LibTorch> if_present(const fs::path& path) {
  return !path.empty() && library_below(path) ? std::optional(LibTorch::at(path)) : std::nullopt;
}

std::vector<LibTorch> built_for() {
  std::vector<LibTorch> known;
  for (const fs::path& directory : {home_directory() / "built", private_cache_directory()}) {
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
  const auto library =
      library_below(path.filename() == kLibTorchFile ? fs::absolute(path).parent_path() : path);
  std::array<std::byte, kLibTorchKeyBytes> first_page{};
  if (!library || !File::open(*library).read_at(0, first_page)) {
    throw Error(path.string() + " is not a LibTorch: it has no lib/" + kLibTorchFile);
  }
  return {fs::canonical(*library), libtorch_key(first_page)};
}

Release LibTorch::release() const {
  const auto stated = release_of_headers(include_directory());
  return stated ? *stated : release_of_library(library);
}

bool LibTorch::uses_cxx11_abi() const {
  return !text_after(library.parent_path() / "libc10.so", "_ZN3c105ErrorC1ENS_14SourceLocationESs");
}

std::string copy_mismatch(const LibTorch& copy, const LibTorch& loaded) {
  if (copy.key == loaded.key) return "";
  return "--libtorch names " + copy.library.string() + ", which is another build than the program's " +
         loaded.library.string() + ". Name a copy of the same build";
}

fs::path home_directory() {
  return fs::canonical("/proc/self/exe").parent_path().parent_path() / "lib/layerdiff";
}

std::optional<LibTorch> imported_libtorch(const std::string& python) {
  return if_present(package_directory(python, "torch").value_or(""));
}

std::optional<LibTorch> default_libtorch() {
  if (auto chosen = chosen_by_user()) return chosen;
  // In a wheel, home is site-packages/layerdiff/_native/lib/layerdiff.
  if (auto sibling = if_present(home_directory() / "../../../../torch")) return sibling;
  return imported_libtorch("python3");
}

std::optional<LibTorch> libtorch_for_replay(const Names& preferred_keys) {
  if (auto chosen = chosen_by_user()) return chosen;
  const std::vector<LibTorch> known = built_for();
  for (const std::string& key : preferred_keys) {
    if (const auto found = std::ranges::find(known, key, &LibTorch::key); found != known.end()) return *found;
  }
  return known.empty() ? default_libtorch() : known.front();
}

}  // namespace layerdiff
