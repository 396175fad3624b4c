#pragma once

#include <string_view>
#include <vector>

namespace layerdiff {

// Empty parts are kept, so there is always one. The parts of g++ 11's std::views::split are no strings.
inline std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t end = 0; (end = text.find(separator)) != std::string_view::npos; text.remove_prefix(end + 1))
    parts.push_back(text.substr(0, end));
  parts.push_back(text);
  return parts;
}

}  // namespace layerdiff
