#include "analyzer/system/subprocess.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <sstream>

#include "recorder/file.h"

namespace layerdiff {
namespace {

Finished collect(pid_t child, const std::array<int, 2>& pipe) {
  ::close(pipe[1]);
  Finished finished;
  std::array<char, 4096> block{};
  for (ssize_t got = 0; (got = TEMP_FAILURE_RETRY(::read(pipe[0], block.data(), block.size()))) > 0;) {
    finished.output.append(block.data(), got);
  }
  ::close(pipe[0]);
  int status = 0;
  TEMP_FAILURE_RETRY(::waitpid(child, &status, 0));
  finished.succeeded = status == 0;
  return finished;
}

}  // namespace

std::vector<char*> to_argv(const Names& words) {
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (const std::string& word : words) argv.push_back(const_cast<char*>(word.c_str()));
  argv.push_back(nullptr);
  return argv;
}

bool is_executable(const fs::path& path) {
  return ::access(path.c_str(), X_OK) == 0 && fs::is_regular_file(path);
}

fs::path find_program(const std::string& program) {
  if (program.find('/') != std::string::npos) return program;
  std::istringstream directories(environment_variable("PATH"));
  for (std::string directory; std::getline(directories, directory, ':');) {
    if (fs::path path = fs::path(directory) / program; is_executable(path)) return path;
  }
  return program;
}

std::optional<Finished> run_helper(const Names& command) {
  Names environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!std::string_view(*entry).starts_with("LD_PRELOAD=")) environment.emplace_back(*entry);
  }
  std::array<int, 2> pipe{};
  if (::pipe2(pipe.data(), O_CLOEXEC) != 0) fail("run", command[0]);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, pipe[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, pipe[1], STDERR_FILENO);
  // `layerdiff run` blocks the signals that it forwards; Ctrl-C must still stop a compiler.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  pid_t child = 0;
  const int error = posix_spawnp(&child, command[0].c_str(), &actions, &attributes, to_argv(command).data(),
                                 to_argv(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error == 0) return collect(child, pipe);
  for (const int end : pipe) ::close(end);
  return std::nullopt;
}

std::optional<fs::path> package_directory(const std::string& python, const std::string& package) {
  const auto found = run_helper({python, "-c",
                                 "import importlib.util as u, sys; "
                                 "print(u.find_spec(sys.argv[1]).submodule_search_locations[0], end='')",
                                 package});
  if (!found || !found->succeeded) return std::nullopt;
  return found->output.substr(found->output.rfind('\n') + 1);
}

Finished run_apart(const std::function<std::string()>& action) {
  std::array<int, 2> pipe{};
  const pid_t child = ::pipe2(pipe.data(), O_CLOEXEC) == 0 ? ::fork() : -1;
  if (child < 0) fail("start", "a process");
  if (child > 0) return collect(child, pipe);
  Finished finished;
  try {
    finished = {true, action()};
  } catch (const std::exception& error) {
    finished.output = error.what();
  }
  std::ignore = ::write(pipe[1], finished.output.data(), finished.output.size());
  std::_Exit(finished.succeeded ? 0 : 1);
}

}  // namespace layerdiff
