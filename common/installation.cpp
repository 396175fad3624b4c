#include "common/installation.h"

#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "recorder/error.h"

namespace layerdiff {
namespace fs = std::filesystem;
namespace {

std::optional<fs::path> path_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return fs::absolute(value);
}

fs::path cache_root() {
  if (const auto chosen = path_variable("LAYERDIFF_CACHE")) return *chosen;
  if (const auto shared = path_variable("XDG_CACHE_HOME")) return *shared / "layerdiff";
  if (const auto home = path_variable("HOME")) return *home / ".cache/layerdiff";
  if (const passwd* user = ::getpwuid(::getuid())) return fs::path(user->pw_dir) / ".cache/layerdiff";
  throw Error("there is no home directory for the cache; set LAYERDIFF_CACHE");
}

}  // namespace

std::string libtorch_key(Bytes first_page) { return "libtorch-" + std::to_string(checksum(first_page)); }

fs::path private_cache_directory() {
  fs::path directory = cache_root() / LAYERDIFF_SOURCE_ID;
  struct stat status{};
  if (::stat(directory.c_str(), &status) == 0 &&
      ((status.st_uid != ::geteuid() && status.st_uid != 0) || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0)) {
    throw Error(
        "another user can write to the cache " + directory.string() +
        ", so nothing is loaded from it. Remove it, or set LAYERDIFF_CACHE to a directory of your own");
  }
  return directory;
}

std::optional<fs::path> find_built(const fs::path& home, const std::string& key, std::string_view library) {
  std::error_code unreadable;
  if (fs::path installed = home / "built" / key / library; fs::exists(installed, unreadable))
    return installed;
  if (fs::path cached = private_cache_directory() / key / library; fs::exists(cached, unreadable))
    return cached;
  return std::nullopt;
}

std::string file_stamp(const fs::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return {};
  return std::to_string(status.st_size) + ":" + std::to_string(status.st_mtim.tv_sec);
}

std::string shell_quoted(std::string_view word) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("/._-+=:,@").find(static_cast<char>(c)) != std::string::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, plain)) return std::string(word);
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

}  // namespace layerdiff
