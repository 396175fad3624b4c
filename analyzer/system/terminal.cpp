#include "analyzer/system/terminal.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <mutex>
#include <utility>

#include "common/environment.h"

namespace layerdiff {
namespace {

// Work is long once it has taken this time, or from the start if it has this many steps.
constexpr int64_t kLongWorkMs = 300;
constexpr size_t kLongWorkSteps = 5000;
constexpr int64_t kRedrawMs = 100;
constexpr size_t kBarCells = 30;
constexpr const char* kEraseLine = "\r\x1b[K";

std::mutex stderr_mutex;
bool is_bar_drawn = false;

void erase_bar() {
  if (std::exchange(is_bar_drawn, false)) std::fputs(kEraseLine, stderr);
}

bool takes_escapes(std::FILE* stream) {
  return isatty(fileno(stream)) != 0 && environment_variable("TERM") != "dumb";
}

// The control character beyond ASCII that the text starts with, and its length in UTF-8, which is 0 for none.
std::pair<uint32_t, size_t> wide_control(std::string_view text) {
  // C1 controls, and those that break a line or change its direction.
  constexpr std::pair<uint32_t, uint32_t> kControls[]{
      {0x80, 0x9f}, {0x61c, 0x61c}, {0x200e, 0x200f}, {0x2028, 0x202e}, {0x2066, 0x2069}};
  const auto length = static_cast<size_t>(std::countl_one(static_cast<unsigned char>(text[0])));
  if (length < 2 || length > std::min<size_t>(text.size(), 3)) return {};
  uint32_t code = static_cast<unsigned char>(text[0]) & 0x1fU;
  for (const unsigned char byte : text.substr(1, length - 1)) code = code << 6 | (byte & 0x3fU);
  const bool is_control =
      std::ranges::any_of(kControls, [&](auto range) { return range.first <= code && code <= range.second; });
  return {code, is_control ? length : 0};
}

int64_t now_ms() {
  return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::milliseconds(1);
}

}  // namespace

std::string printable(std::string_view text, bool keep_lines) {
  std::string safe;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    if (const auto [code, length] = wide_control(text.substr(i)); length > 0) {
      safe += fmt::format("\\u{:04x}", code);
      i += length - 1;
    } else if ((byte < 0x20 && !(keep_lines && byte == '\n')) || byte == 0x7f) {
      safe += fmt::format("\\x{:02x}", byte);
    } else {
      safe += text[i];
    }
  }
  return safe;
}

void tell(std::string_view message) {
  const std::scoped_lock lock(stderr_mutex);
  erase_bar();
  std::fputs(fmt::format("layerdiff: {}\n", printable(message, true)).c_str(), stderr);
}

bool wants_colour(std::FILE* stream) {
  return takes_escapes(stream) && environment_variable("NO_COLOR").empty();
}

std::string painted(std::string_view text, Tone tone) {
  constexpr std::array kCodes{"", "1", "2", "1;32", "33", "1;31"};
  if (tone == Tone::kPlain || text.empty()) return std::string(text);
  return fmt::format("\x1b[{}m{}\x1b[0m", kCodes[static_cast<size_t>(tone)], text);
}

ProgressBar::ProgressBar() : is_enabled_(takes_escapes(stderr)), started_ms_(now_ms()) {}

ProgressBar::~ProgressBar() {
  const std::scoped_lock lock(stderr_mutex);
  erase_bar();
}

void ProgressBar::show(std::string_view activity, size_t done, size_t total) {
  if (!is_enabled_ || total == 0) return;
  const std::scoped_lock lock(stderr_mutex);
  const int64_t now = now_ms();
  if ((now - started_ms_ < kLongWorkMs && total < kLongWorkSteps) || now - drawn_ms_ < kRedrawMs) return;
  drawn_ms_ = now;
  done = std::min(done, total);
  std::string line = fmt::format("{} {:3}% [{:<{}}]", activity, 100 * done / total,
                                 std::string(kBarCells * done / total, '#'), kBarCells);
  // A line that wraps could not be erased.
  if (winsize size{}; ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0)
    line.resize(std::min<size_t>(line.size(), size.ws_col - 1));
  std::fputs((kEraseLine + line).c_str(), stderr);
  is_bar_drawn = true;
}

}  // namespace layerdiff
