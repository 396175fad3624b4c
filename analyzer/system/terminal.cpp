#include "analyzer/system/terminal.h"

#include <fmt/format.h>

namespace layerdiff {

std::string printable(std::string_view text, bool keep_lines) {
  std::string safe;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    // U+0080 to U+009F are controls too.
    if (byte == 0xc2 && i + 1 < text.size() && static_cast<unsigned char>(text[i + 1]) < 0xa0) {
      safe += fmt::format("\\u{:04x}", static_cast<unsigned char>(text[++i]));
    } else if ((byte < 0x20 && !(keep_lines && byte == '\n')) || byte == 0x7f) {
      safe += fmt::format("\\x{:02x}", byte);
    } else {
      safe += text[i];
    }
  }
  return safe;
}

void tell(std::string_view message) {
  std::fputs(fmt::format("layerdiff: {}\n", printable(message, true)).c_str(), stderr);
}

}  // namespace layerdiff
