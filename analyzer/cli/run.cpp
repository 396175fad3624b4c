#include <fmt/format.h>
#include <fmt/ranges.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>

#include "analyzer/cli/build_server.h"
#include "analyzer/cli/commands.h"
#include "analyzer/system/host_program.h"
#include "analyzer/system/subprocess.h"
#include "analyzer/system/terminal.h"
#include "common/installation.h"
#include "common/options.h"
#include "common/socket_address.h"
#include "recorder/directory.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

constexpr int kExitNotFound = 127;
constexpr int kExitNotExecutable = 126;

void set_variable(const char* name, const std::string& value) {
  if (!value.empty()) ::setenv(name, value.c_str(), 1);
}

void add_to_path_list(const char* name, const std::string& entry, bool first) {
  const std::string others = environment_variable(name);
  set_variable(name, others.empty() ? entry : first ? entry + ":" + others : others + ":" + entry);
}

void preload_hook() {
  // LD_PRELOAD splits at spaces, and has no way to quote one.
  const fs::path shim = shim_path();
  const bool has_space = shim.string().find(' ') != std::string::npos;
  if (has_space) add_to_path_list("LD_LIBRARY_PATH", shim.parent_path(), false);
  add_to_path_list("LD_PRELOAD", has_space ? shim.filename() : shim,
                   false);  // a sanitizer's runtime must stay first
  // The package is below home in a CMake tree, and around it in a wheel.
  const fs::path in_tree = home_directory() / "python/layerdiff/_startup";
  add_to_path_list(
      "PYTHONPATH",
      fs::exists(in_tree) ? in_tree : (home_directory() / "../../../_startup").lexically_normal(), true);
}

// Returns the child's wait status.
int supervise(pid_t child, const sigset_t& handled, BuildServer& server) {
  const int signals = ::signalfd(-1, &handled, SFD_CLOEXEC);
  int status = 0;
  while (::waitpid(child, &status, WNOHANG) == 0) {
    std::array<pollfd, 2> sources{{{signals, POLLIN, 0}, {server.descriptor(), POLLIN, 0}}};
    ::poll(sources.data(), sources.size(), -1);
    if (sources[1].revents != 0) server.serve_one();
    signalfd_siginfo received{};
    if (sources[0].revents == 0 || ::read(signals, &received, sizeof received) != sizeof received) continue;
    // The terminal has sent its signals to the child already.
    if (received.ssi_signo != SIGCHLD && received.ssi_code != SI_KERNEL)
      ::kill(child, static_cast<int>(received.ssi_signo));
  }
  ::close(signals);
  return status;
}

bool looks_like_reference(const fs::path& trace) {
  return (trace / "").parent_path().filename().string().starts_with("ref");
}

void print_next_step(const fs::path& trace) {
  const std::string quoted = shell_quoted(trace.string());
  std::error_code unreadable;
  std::optional<fs::path> other;
  for (const auto& entry :
       fs::directory_iterator(fs::absolute(trace / "").parent_path().parent_path(), unreadable)) {
    if (::access((entry.path() / ".").c_str(), R_OK) != 0 || !holds_trace(entry) ||
        fs::equivalent(entry, trace))
      continue;
    const auto rank = [](const fs::path& path) {
      return std::pair(looks_like_reference(path), fs::last_write_time(path));
    };
    if (!other || rank(entry) > rank(*other)) other = entry.path();
  }
  if (!other)
    return tell(
        fmt::format("recorded {0}. Record the other side, then: layerdiff compare {0} OTHER", quoted));
  const std::string sibling =
      shell_quoted((trace / "").parent_path().replace_filename(other->filename()).string());
  const bool is_reference = looks_like_reference(trace);
  tell(fmt::format("recorded {}. Next: layerdiff compare {} {}", quoted, is_reference ? quoted : sibling,
                   is_reference ? sibling : quoted));
}

std::string why_nothing_was_recorded(const fs::path& program) {
  try {
    if (std::string obstacle = inspect_program(program).obstacle; !obstacle.empty()) return obstacle;
  } catch (const std::exception& error) {
    return error.what();
  }
  return "the command ran no LibTorch operator that the hook saw, and no ONNX model or ggml graph";
}

[[noreturn]] void die_like_child(int signal) {
  const rlimit no_core{0, 0};
  ::setrlimit(RLIMIT_CORE, &no_core);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  std::ignore = std::signal(signal, SIG_DFL);
  ::sigprocmask(SIG_UNBLOCK, &only, nullptr);
  std::ignore = std::raise(signal);
  std::_Exit(128 + signal);
}

struct RunCommand : Command {
  fs::path trace;
  Names command;
  Names modules;
  Names runs;
  std::string max_size;
  std::string buffer;
  std::string libtorch;
  std::string headers;
  bool sync = false;
  bool force = false;

  Usage usage() override {
    return {
        "run",
        "Record a command",
        {{"-o,--output", &trace, "The trace directory", "DIR", true},
         {"--force", &force, "Replace a trace that is already there"},
         {"--modules", &modules, "Record values only in these modules: globs, such as 'layer1.*,fc'"},
         {"--runs", &runs, "Record only these model calls, such as 0,3-5"},
         {"--max-size", &max_size, "Stop recording at this size, such as 500M (16G, or half the free space)"},
         {"--buffer", &buffer, "Memory for values that wait to be written (64M)", "SIZE"},
         {"--sync", &sync, "Write each operator before the next starts, so that a crash loses none"},
         {"--libtorch", &libtorch, "A copy of the command's LibTorch that has its headers", "DIR"},
         {"--headers", &headers, kHeadersHelp, "DIR"}},
        "Examples:\n  layerdiff run -o ref -- python infer.py\n  layerdiff run -o port -- ./infer model.pt",
        &command};
  }

  int operator()() const override {
    set_variable("LAYERDIFF_MODULES", fmt::format("{}", fmt::join(modules, ",")));
    set_variable("LAYERDIFF_RUNS", fmt::format("{}", fmt::join(runs, ",")));
    set_variable("LAYERDIFF_MAX_SIZE", max_size);
    set_variable("LAYERDIFF_BUFFER", buffer);
    set_variable("LAYERDIFF_SYNC", sync ? "1" : "");
    std::ignore = RecordingOptions::from_environment();
    if (fs::exists(trace) && !fs::is_directory(trace))
      throw Error(trace.string() + " is a file, not a directory");
    if (holds_trace(trace) && !force)
      throw Error(trace.string() + " already holds a trace; pass --force to replace it");

    const fs::path program = find_program(command[0]);
    const bool can_start = is_executable(program);
    int status = 0;
    bool build_failed = false;
    {
      BuildServer server(named_headers(headers));
      // Building now spares the program a long wait in its first operator.
      const auto named = libtorch.empty() ? std::nullopt : std::optional(LibTorch::at(libtorch));
      const auto linked = linked_libtorch(program);
      if (named && linked && named->key != linked->key) tell(copy_mismatch(*named, *linked));
      if (named) server.build(named->library);
      if (linked) server.build(linked->library);
      set_variable("LAYERDIFF_OUT", fs::absolute(trace));
      set_variable("LAYERDIFF_RECORDING", new_recording_id());
      set_variable(kBuilderVariable, server.address());
      preload_hook();
      // A mistyped command must not cost the old trace.
      if (can_start && holds_trace(trace)) {
        remove_trace(trace);
      }

      sigset_t handled, before;
      sigemptyset(&handled);
      for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM})
        sigaddset(&handled, signal);
      std::ignore = std::signal(SIGCHLD, SIG_DFL);  // if ignored, the exit status would be lost
      ::sigprocmask(SIG_BLOCK, &handled, &before);
      const pid_t child = ::fork();
      if (child < 0) throw Error(std::string("cannot start a process: ") + std::strerror(errno));
      if (child == 0) {
        ::sigprocmask(SIG_SETMASK, &before, nullptr);
        ::execvp(command[0].c_str(), to_argv(command).data());
        const int error = errno;
        tell(fmt::format("cannot run {}: {}", command[0], std::strerror(error)));
        std::_Exit(error == ENOENT ? kExitNotFound : kExitNotExecutable);
      }
      status = supervise(child, handled, server);
      build_failed = server.has_failed();
    }
    if (can_start && holds_trace(trace)) {
      print_next_step(trace);
    } else if (can_start) {
      tell(fmt::format("nothing was recorded in {}: {}", shell_quoted(trace.string()),
                       build_failed ? "the hook's backend could not be built, for the reason above"
                                    : why_nothing_was_recorded(program)));
    }
    if (WIFSIGNALED(status)) die_like_child(WTERMSIG(status));
    return WEXITSTATUS(status);
  }
};

}  // namespace

std::unique_ptr<Command> run_command() { return std::make_unique<RunCommand>(); }

}  // namespace layerdiff
