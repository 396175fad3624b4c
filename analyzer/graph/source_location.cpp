#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "analyzer/graph/load.h"
#include "analyzer/system/subprocess.h"
#include "common/installation.h"

namespace layerdiff {
namespace {

// LibTorch's inline wrappers, and tch-rs's, are compiled into the user's binary.
bool is_library_file(std::string_view file) {
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{"/include/ATen/", "/include/c10/", "/include/torch/",
                                              "/include/c++/", "/torch-sys-", "/tch-", "/libtch/", "/rustc/"},
      [&](std::string_view part) { return file.find(part) != std::string_view::npos; });
}

bool is_library_function(std::string_view function) {
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{"at::", "c10::", "torch::", "std::", "atg_", "tch::"},
      [&](std::string_view prefix) { return function.starts_with(prefix); });
}

std::string from_debug_information(const ProcessTrace& trace, const std::vector<const Site*>& frames) {
  const std::string& binary = frames.front()->file;
  const std::string stamp = trace.property("binary:" + binary);
  if (stamp.empty() || stamp != file_stamp(binary)) return {};  // rebuilt since, so its lines would be wrong
  Names command{"addr2line", "--inlines", "--exe=" + binary};
  for (const Site* frame : frames) {
    if (frame->file == binary) command.push_back(fmt::format("{:#x}", frame->address));
  }
  const auto resolved = run_helper(command);
  std::istringstream lines(resolved && resolved->succeeded ? resolved->output : "");
  for (std::string line; std::getline(lines, line);) {
    line = line.substr(0, line.find(" (discriminator"));
    if (line.starts_with('/') && !line.ends_with('?') && !line.ends_with(":0") && !is_library_file(line)) {
      return fs::path(line).lexically_normal();
    }
  }
  return {};
}

}  // namespace

std::string source_location(const ProcessTrace& trace, SiteId site) {
  std::vector<const Site*> frames;
  for (; site != 0; site = trace.sites[site].caller) frames.push_back(&trace.sites[site]);
  if (frames.empty()) return {};
  if (frames[0]->address == 0 && frames[0]->line == 0) return frames[0]->file;  // a model has no lines
  if (frames[0]->address == 0) return fmt::format("{}:{}", frames[0]->file, frames[0]->line);
  if (std::string line = from_debug_information(trace, frames); !line.empty()) return line;
  const auto named = std::ranges::find_if(frames, [](const Site* frame) {
    return !frame->function.empty() && !is_library_function(frame->function);
  });
  return named == frames.end() ? "" : fmt::format("{} in {}", (*named)->function, (*named)->file);
}

}  // namespace layerdiff
