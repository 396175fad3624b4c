// Names, paths and words.
#pragma once

#include <algorithm>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "common/split.h"

namespace layerdiff {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

constexpr std::string_view kBlanks = " \t\r\f\v";

inline std::string_view trimmed(std::string_view text, std::string_view unwanted = kBlanks) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(unwanted)));
  return text.substr(0, text.find_last_not_of(unwanted) + 1);
}

inline std::string_view without_byte_order_mark(std::string_view text) {
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

}  // namespace layerdiff
