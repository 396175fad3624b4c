#include "recorder/background_thread.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>

namespace layerdiff {
namespace {

// proc_pid_stat(5): the id, the name in parentheses, and the state.
std::string status_line(const std::filesystem::path& task) {
  std::string line;
  std::getline(std::ifstream(task / "stat"), line);
  return line;
}

bool has_ended(const std::string& status) {
  return !status.empty() && status.substr(status.rfind(')')).starts_with(") Z");
}

}  // namespace

bool only_background_threads_are_left() try {
  const std::string name = std::string("(") + kBackgroundThreadName + ")";
  return has_ended(status_line("/proc/self")) &&
         std::ranges::all_of(std::filesystem::directory_iterator("/proc/self/task"), [&](const auto& task) {
           const std::string status = status_line(task);
           return has_ended(status) || status.find(name) != std::string::npos;
         });
} catch (const std::exception&) {
  return false;
}

}  // namespace layerdiff
