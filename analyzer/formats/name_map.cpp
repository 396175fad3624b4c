#include "analyzer/formats/name_map.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "recorder/error.h"

namespace layerdiff {
namespace {

constexpr uintmax_t kMaxBytes = 1 << 20;

// What each * stands for, if the pattern's components begin the name's.
std::optional<std::vector<std::string_view>> match(const std::vector<std::string_view>& pattern,
                                                   const std::vector<std::string_view>& name) {
  if (pattern.size() > name.size()) return std::nullopt;
  std::vector<std::string_view> captured;
  for (size_t i = 0; i < pattern.size(); ++i) {
    const size_t star = pattern[i].find('*');
    if (star == std::string_view::npos) {
      if (pattern[i] != name[i]) return std::nullopt;
    } else if (name[i].size() >= pattern[i].size() && name[i].starts_with(pattern[i].substr(0, star)) &&
               name[i].ends_with(pattern[i].substr(star + 1))) {
      captured.push_back(name[i].substr(star, name[i].size() - pattern[i].size() + 1));
    } else {
      return std::nullopt;
    }
  }
  return captured;
}

const char* defect_of(std::string_view reference, std::string_view candidate) {
  for (const std::string_view pattern : {reference, candidate}) {
    for (const std::string_view component : split(pattern, '.')) {
      if (component.empty()) return "a name, or a part of one between dots, is empty";
      if (std::ranges::count(component, '*') > 1) return "a part of a name has more than one *";
    }
  }
  return std::ranges::count(reference, '*') != std::ranges::count(candidate, '*')
             ? "the two sides do not have equally many *"
             : nullptr;
}

}  // namespace

NameMap::NameMap(const fs::path& file) : file_(file) {
  if (file.empty()) return;
  std::string text(kMaxBytes + 1, '\0');
  std::ifstream stream(file, std::ios::binary);
  if (!stream || fs::is_directory(file)) throw Error("cannot read the map " + file.string());
  text.resize(stream.read(text.data(), std::ssize(text)).gcount());
  if (text.size() > kMaxBytes) throw Error("the map " + file.string() + " is over the limit of 1 MiB");
  if (text.find('\0') != std::string::npos) throw Error("the map " + file.string() + " is not UTF-8 text");
  for (size_t at = 0; (at = text.find('\r', at)) != std::string::npos;)
    text.replace(at, text.compare(at, 2, "\r\n") == 0 ? 2 : 1, "\n");

  size_t number = 0;
  for (const std::string_view line : split(without_byte_order_mark(text), '\n')) {
    ++number;
    const std::string_view rule = trimmed(line.substr(0, line.find('#')));
    if (rule.empty()) continue;
    const auto sides = split(rule, '=');
    const char* defect = sides.size() != 2 ? "a rule has the form REFERENCE = CANDIDATE"
                                           : defect_of(trimmed(sides[0]), trimmed(sides[1]));
    if (defect != nullptr) throw Error(fmt::format("{}, line {}: {}", file.string(), number, defect));
    rules_.push_back({std::string(trimmed(sides[0])), std::string(trimmed(sides[1])), number});
  }
}

std::optional<std::string> NameMap::rename(std::string_view candidate_name) {
  if (rules_.empty()) return std::nullopt;
  const auto name = split(candidate_name, '.');
  std::optional<std::string> renamed;
  std::pair<size_t, ptrdiff_t> best;  // the longest rule, and of those the one with the fewest *
  for (Rule& rule : rules_) {
    const auto pattern = split(rule.candidate, '.');
    const auto captured = match(pattern, name);
    if (!captured) continue;
    rule.used = true;
    const std::pair rank(pattern.size(), -std::ssize(*captured));
    if (renamed && rank <= best) continue;
    best = rank;
    std::string& result = renamed.emplace();
    const auto literals = split(rule.reference, '*');
    for (size_t i = 0; i < literals.size(); ++i)
      result.append(literals[i]).append(i < captured->size() ? (*captured)[i] : "");
    for (size_t i = pattern.size(); i < name.size(); ++i) result.append(".").append(name[i]);
  }
  return renamed;
}

void NameMap::check_used() const {
  const auto unused = std::ranges::find(rules_, false, &Rule::used);
  if (unused == rules_.end()) return;
  throw Error(fmt::format("{}, line {}: the candidate has nothing named {}; its names go on the right",
                          file_.string(), unused->line, unused->candidate));
}

}  // namespace layerdiff
