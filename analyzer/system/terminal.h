#pragma once

#include <string>
#include <string_view>

namespace layerdiff {

// Names and paths come from users' programs. This spells out control characters, other than a line feed
// when `keep_lines` is set, so that they cannot steer a terminal.
std::string printable(std::string_view text, bool keep_lines = false);

// Progress and diagnostics, on stderr.
void tell(std::string_view message);

}  // namespace layerdiff
