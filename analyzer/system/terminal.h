#pragma once

#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>

namespace layerdiff {

// Names and paths come from users' programs. This spells out control characters, other than a line feed
// when `keep_lines` is set, so that they can neither steer a terminal nor reorder its text.
std::string printable(std::string_view text, bool keep_lines = false);

// Progress and diagnostics, on stderr.
void tell(std::string_view message);

// Whether the stream is a terminal that takes escape sequences, and NO_COLOR is unset or empty.
bool wants_colour(std::FILE* stream);

enum class Tone : uint8_t { kPlain, kStrong, kFaint, kGood, kDoubtful, kBad };

// The text must be printable already.
std::string painted(std::string_view text, Tone tone);

// One line on stderr, if that is a terminal and the work is long. It leaves nothing behind.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ~ProgressBar();

  // May be called from any thread.
  void show(std::string_view activity, size_t done, size_t total);

 private:
  const bool is_enabled_;
  const int64_t started_ms_;
  int64_t drawn_ms_ = 0;
};

}  // namespace layerdiff
