#include "recorder/directory.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <nlohmann/json.hpp>
#include <random>

#include "recorder/error.h"
#include "recorder/file.h"
#include "recorder/records.h"

namespace layerdiff {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view kManifest = "layerdiff.json";
constexpr std::string_view kPartialManifest = "layerdiff.json.partial";
constexpr std::string_view kProcessPrefix = "process-";
constexpr uint64_t kMaxManifestBytes = 4096;

bool make_private_directory(const fs::path& path) {
  if (::mkdir(path.c_str(), 0700) == 0) return true;
  if (errno != EEXIST) fail("create", path);
  return false;
}

std::vector<fs::path> list_processes(const fs::path& trace) {
  std::vector<fs::path> found;
  for (const auto& entry : fs::directory_iterator(trace)) {
    if (entry.path().filename().string().starts_with(kProcessPrefix) &&
        (fs::exists(events_path(entry)) || fs::exists(chunk_path(entry, 1)))) {
      found.push_back(entry.path());
    }
  }
  std::ranges::sort(found);
  return found;
}

nlohmann::json read_manifest(const fs::path& trace) {
  if (!fs::is_regular_file(fs::symlink_status(trace / kManifest))) {
    throw DamagedTrace((trace / kManifest).string() +
                       " is not a plain file; if it is a link of yours, copy the trace with cp -rL");
  }
  const File file = File::open(trace / kManifest);
  std::string text(std::min(file.size(), kMaxManifestBytes), '\0');
  file.read_at(0, std::as_writable_bytes(std::span(text)));
  return nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
}

nlohmann::json manifest_of(const std::string& recording) {
  return {{"format", kFormatVersion}, {"recording", recording}};
}

bool belongs_to(const fs::path& trace, const std::string& recording) {
  return fs::exists(trace / kManifest) && read_manifest(trace) == manifest_of(recording);
}

// The lock makes processes that start together agree on which recording came first.
void claim(const fs::path& trace, const std::string& recording) {
  const File lock = File::open(trace);
  lock.lock();
  if (!holds_trace(trace)) {
    // Renamed into place, so that a kill or a full disk leaves no half of it.
    const std::string text = manifest_of(recording).dump() + "\n";
    fs::remove(trace / kPartialManifest);
    File::create(trace / kPartialManifest).append(std::as_bytes(std::span(text)));
    fs::rename(trace / kPartialManifest, trace / kManifest);
  } else if (!belongs_to(trace, recording)) {
    throw Error(trace.string() + " already holds a trace; remove it or choose another directory");
  }
}

}  // namespace

fs::path events_path(const fs::path& process) { return process / "events.chunk"; }

fs::path chunk_path(const fs::path& process, uint32_t chunk) {
  return process / ("tensors-" + std::to_string(chunk) + ".chunk");
}

// Sub-traces that have lost their manifest must not be mixed with new ones either.
bool holds_trace(const fs::path& trace) {
  return fs::exists(trace / kManifest) || (fs::is_directory(trace) && !list_processes(trace).empty());
}

bool make_way_for(const std::string& recording, const fs::path& trace, bool force) {
  if (!fs::is_directory(trace)) return true;
  const File lock = File::open(trace);
  lock.lock();
  if (!holds_trace(trace) || belongs_to(trace, recording)) return true;
  if (force) remove_trace(trace);
  return force;
}

void remove_trace(const fs::path& trace) {
  for (const fs::path& process : list_processes(trace)) fs::remove_all(process);
  fs::remove(trace / kManifest);
}

std::string new_recording_id() {
  std::random_device random;
  return std::to_string(std::uniform_int_distribution<uint64_t>()(random));
}

fs::path create_process_directory(const fs::path& trace, const std::string& recording) {
  const fs::path root = (trace / "").parent_path();  // without a trailing slash
  if (root.has_parent_path()) fs::create_directories(root.parent_path());
  make_private_directory(root);
  claim(root, recording);
  // A process records more than once if it calls exec.
  const std::string name = std::string(kProcessPrefix) + std::to_string(::getpid());
  fs::path process = root / name;
  for (int attempt = 2; !make_private_directory(process); ++attempt) {
    process = root / (name + "." + std::to_string(attempt));
  }
  return process;
}

std::vector<fs::path> process_directories(const fs::path& trace) {
  const std::string name = trace.string();
  if (!fs::exists(trace)) throw Error(name + " does not exist");
  if (!fs::is_directory(trace)) throw Error(name + " is a file, not a trace directory");
  if (fs::is_empty(trace) || (fs::exists(trace / kPartialManifest) && !holds_trace(trace)))
    throw Error(name + " is empty: nothing was recorded there");
  if (!fs::exists(trace / kManifest))
    throw Error(name + " is not a layerdiff trace: it has no " + std::string(kManifest));

  const auto manifest = read_manifest(trace);
  if (!manifest.contains("format") || !manifest["format"].is_number_unsigned()) {
    throw DamagedTrace(name + " is damaged: " + std::string(kManifest) + " names no format version");
  }
  if (manifest["format"] > kFormatVersion) {
    throw Error(name + " has trace format " + manifest["format"].dump() + " and this layerdiff reads up to " +
                std::to_string(kFormatVersion) + "; upgrade layerdiff");
  }
  auto processes = list_processes(trace);
  if (processes.empty()) throw Error(name + " is empty: no process recorded anything there");
  return processes;
}

}  // namespace layerdiff
