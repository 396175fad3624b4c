#include "hook/core/identity.h"

#include <unistd.h>

#include <fstream>
#include <iterator>
#include <map>
#include <sstream>
#include <vector>

#include "common/environment.h"
#include "recorder/directory.h"

namespace layerdiff {
namespace {

std::string process_file(const std::string& pid, const char* name) {
  std::ostringstream contents;
  contents << std::ifstream("/proc/" + pid + "/" + name).rdbuf();
  return contents.str();
}

struct Process {
  explicit Process(const std::string& pid) {
    // proc_pid_stat(5): after the name come the state, the parent, and 17 fields before the start time.
    const std::string status = process_file(pid, "stat");
    std::istringstream stream(status.substr(status.rfind(')') + 1));
    std::vector<std::string> fields(std::istream_iterator<std::string>(stream), {});
    fields.resize(20);
    unique_name = pid + "@" + fields[19];
    parent = fields[1];
  }

  std::string unique_name;
  std::string parent;
};

// The last in this process's line of ancestors, with no gap, whose environment has this text at its start.
Process eldest_with(const std::string& setting) {
  Process process(std::to_string(::getpid()));
  while (('\0' + process_file(process.parent, "environ")).find('\0' + setting) != std::string::npos) {
    process = Process(process.parent);
  }
  return process;
}

// Empty if no launcher started this process. RANK alone proves nothing: a shell may have it set for good.
std::string launch_id() {
  if (std::string job = environment_variable("PMIX_NAMESPACE"); !job.empty()) return job;
  for (const std::string variable : {"TORCHELASTIC_RUN_ID", "OMPI_COMM_WORLD_RANK", "PMI_RANK"}) {
    if (environment_variable(variable.c_str()).empty()) continue;
    return Process(eldest_with(variable + "=").parent).unique_name;
  }
  return {};
}

}  // namespace

std::string launcher_rank() {
  for (const char* variable : {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK"}) {
    if (std::string rank = environment_variable(variable); !rank.empty()) return rank;
  }
  return {};
}

std::filesystem::path preloaded_trace() {
  std::string trace = environment_variable("LAYERDIFF_OUT");
  if (trace.empty()) {
    trace = "layerdiff-" + std::string(program_invocation_short_name) + "-" + std::to_string(::getpid());
  }
  return std::filesystem::absolute(trace);
}

// With LD_PRELOAD alone, a recording is one launch, or the tree of processes that have this LAYERDIFF_OUT.
std::string preloaded_recording_id() {
  if (std::string given = environment_variable("LAYERDIFF_RECORDING"); !given.empty()) return given;
  if (std::string launch = launch_id(); !launch.empty()) return launch;
  return eldest_with("LAYERDIFF_OUT=" + environment_variable("LAYERDIFF_OUT") + '\0').unique_name;
}

std::string block_recording_id(const std::string& trace) {
  static auto& blocks = *new std::map<std::string, int>;
  const std::string launch = launch_id();
  return launch.empty() ? new_recording_id() : launch + "#" + std::to_string(++blocks[trace]);
}

}  // namespace layerdiff
