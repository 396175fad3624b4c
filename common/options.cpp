#include "common/options.h"

#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <regex>

#include "common/environment.h"
#include "common/one_of.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

constexpr uint64_t kSmallestBuffer = 4 * kPieceBytes;

// Splits at commas and white space.
std::vector<std::string> list_items(std::string_view list) {
  constexpr std::string_view kSeparators = ", \t\r\n";
  std::vector<std::string> items;
  for (size_t begin = list.find_first_not_of(kSeparators); begin != std::string_view::npos;) {
    const size_t end = list.find_first_of(kSeparators, begin);
    items.emplace_back(list.substr(begin, end - begin));
    begin = list.find_first_not_of(kSeparators, end);
  }
  return items;
}

uint64_t parse_size(const std::string& text, const std::string& option) {
  const std::regex form(R"(\s{0,9}(\d{1,15}(?:\.\d{1,9})?)\s{0,9}(?:([kmgt])i?)?b?\s{0,9})",
                        std::regex::icase);
  std::smatch parts;
  double bytes = 0;
  if (std::regex_match(text, parts, form)) {
    std::from_chars(&*parts[1].first, &*parts[1].first + parts[1].length(), bytes);
    if (parts[2].matched) {
      const size_t power =
          std::string_view("kmgt").find(static_cast<char>(std::tolower(parts.str(2)[0]))) + 1;
      bytes *= static_cast<double>(uint64_t{1} << (10 * power));
    }
  }
  if (bytes < 1 || bytes > 1e18) {
    throw Error("'" + text + "' is not a size for " + option + "; write it like 500M or 20G");
  }
  return static_cast<uint64_t>(bytes);
}

bool parse_switch(std::string_view text) {
  std::string word;
  for (const std::string& item : list_items(text)) word += item;
  std::ranges::transform(word, word.begin(), [](unsigned char c) { return std::tolower(c); });
  if (is_one_of(word, {"1", "true", "yes", "on"})) return true;
  if (is_one_of(word, {"", "0", "false", "no", "off"})) return false;
  throw Error("'" + std::string(text) + "' is not a value for LAYERDIFF_SYNC; write 1 or 0");
}

}  // namespace

RecordingOptions RecordingOptions::from_environment() {
  return {environment_variable("LAYERDIFF_MODULES"), environment_variable("LAYERDIFF_RUNS"),
          environment_variable("LAYERDIFF_MAX_SIZE"), environment_variable("LAYERDIFF_BUFFER"),
          environment_variable("LAYERDIFF_SYNC")};
}

RecordingOptions::RecordingOptions(std::string_view modules, std::string_view runs, std::string_view max_size,
                                   std::string_view buffer, std::string_view synchronous)
    : module_globs_(list_items(modules)), synchronous_(parse_switch(synchronous)) {
  for (const std::string& item : list_items(runs)) {
    std::smatch parts;
    RunRange range{0, -1};
    if (std::regex_match(item, parts, std::regex(R"((\d{1,18})(-(\d{1,18})?)?)"))) {
      range.first = range.last = std::stoll(parts[1]);
      if (parts[2].matched) range.last = parts[3].matched ? std::stoll(parts[3]) : INT64_MAX;
    }
    if (range.last < range.first) {
      throw Error("'" + item + "' is not a run for --runs or LAYERDIFF_RUNS; write them like 0,3-5,10-");
    }
    runs_.push_back(range);
  }
  if (!runs_.empty()) given_runs_ = runs;
  limits_.private_descriptors = true;
  if (!max_size.empty()) {
    limits_.max_trace_bytes = parse_size(std::string(max_size), "--max-size or LAYERDIFF_MAX_SIZE");
  }
  if (!buffer.empty())
    limits_.max_queued_bytes = parse_size(std::string(buffer), "--buffer or LAYERDIFF_BUFFER");
  if (limits_.max_queued_bytes < kSmallestBuffer) {
    throw Error("'" + std::string(buffer) +
                "' is too small for --buffer or LAYERDIFF_BUFFER; the least is 4M");
  }
}

bool RecordingOptions::selects_module(const std::string& name) const {
  return selects_every_module() || std::ranges::any_of(module_globs_, [&](const std::string& glob) {
           return ::fnmatch(glob.c_str(), name.c_str(), 0) == 0;
         });
}

bool RecordingOptions::selects_any_run_from(int64_t run) const {
  return runs_.empty() || std::ranges::any_of(runs_, [=](RunRange range) { return run <= range.last; });
}

bool RecordingOptions::selects_run(int64_t run) const {
  return runs_.empty() ||
         std::ranges::any_of(runs_, [=](RunRange range) { return run >= range.first && run <= range.last; });
}

}  // namespace layerdiff
