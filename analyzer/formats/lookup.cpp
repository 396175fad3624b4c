#include "analyzer/formats/lookup.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace layerdiff {
namespace {

constexpr size_t kNamesSuggested = 3;
constexpr size_t kLongestComparedName = 256;

std::vector<size_t> positions_of(std::string_view wanted, std::span<const std::string> names) {
  const std::string full(wanted.empty() || wanted == "<output>" ? "<model>" : wanted), prefix = full + ":";
  std::vector<size_t> found;
  for (size_t position = 0; position < names.size(); ++position) {
    if (names[position] == full || names[position].starts_with(prefix)) found.push_back(position);
  }
  return found;
}

// Without the differences that habit makes: "Layer1[0]/conv_1" is as good as "layer1.0.conv1".
std::string letters_of(std::string_view name) {
  std::string letters;
  for (const unsigned char letter : name.substr(0, kLongestComparedName)) {
    if (std::ispunct(letter) == 0 && letter != ' ') letters += static_cast<char>(std::tolower(letter));
  }
  return letters;
}

// Exchanging two neighbours counts as one edit.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> older(b.size() + 1), previous(b.size() + 1), row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    older.swap(previous);
    previous.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({previous[j] + 1, row[j - 1] + 1, previous[j - 1] + size_t{a[i - 1] != b[j - 1]}});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = std::min(row[j], older[j - 2] + 1);
    }
  }
  return row.back();
}

}  // namespace

Lookup look_up(std::string_view text, std::span<const std::string> names) {
  // A name may itself end in brackets.
  Lookup whole{positions_of(text, names), std::string(text)};
  const size_t bracket = text.rfind('[');
  if (!whole.found.empty() || bracket == std::string_view::npos || !text.ends_with(']')) return whole;
  const std::string_view name = text.substr(0, bracket);
  return {positions_of(name, names), std::string(name),
          Slice(text.substr(bracket + 1, text.size() - bracket - 2))};
}

Names nearest_names(std::string_view wanted, std::span<const std::string> names) {
  const std::string typed = letters_of(wanted);
  const size_t allowed = std::max<size_t>(1, typed.size() / 3);
  std::set<std::string_view> seen;
  std::vector<std::pair<size_t, size_t>> near;  // distance, position
  for (size_t position = 0; position < names.size(); ++position) {
    if (!seen.insert(names[position]).second) continue;
    const std::string letters = letters_of(names[position]);
    const size_t distance = edit_distance(typed, letters);
    // People leave out a prefix, or add one that a wrapper has, such as "model.".
    const bool is_part = std::min(typed.size(), letters.size()) > 1 &&
                         (letters.find(typed) != std::string::npos || typed.ends_with(letters));
    if (distance <= allowed || is_part) near.emplace_back(distance, position);
  }
  std::ranges::sort(near);
  Names nearest;
  for (const auto& [distance, position] : std::span(near).first(std::min(near.size(), kNamesSuggested)))
    nearest.push_back(names[position]);
  return nearest;
}

}  // namespace layerdiff
