#include <algorithm>

#include "analyzer/render/phrases.h"

namespace layerdiff {
namespace {

// In code points.
size_t width_of(const std::string& text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

std::string to_table(std::vector<Row> rows, const std::vector<Tone>& tones) {
  std::vector<size_t> widths;
  for (Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t column = 0; column < row.size(); ++column) {
      row[column] = printable(row[column]);
      if (column + 1 < row.size()) widths[column] = std::max(widths[column], width_of(row[column]));
    }
  }
  std::string text;
  for (size_t number = 0; number < rows.size(); ++number) {
    const Row& row = rows[number];
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      line += row[column];
      if (column + 1 < row.size()) line.append(widths[column] - width_of(row[column]) + 3, ' ');
    }
    line.erase(line.find_last_not_of(' ') + 1);
    text += painted(line, tones.empty() ? Tone::kPlain : tones[number]) + '\n';
  }
  return text;
}

}  // namespace layerdiff
