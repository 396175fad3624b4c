// Numbers in text, and what their digits say about how they were rounded.
#pragma once

#include <climits>

#include "analyzer/formats/tensor_set.h"

namespace layerdiff {

// Throws Error for a place in the text.
[[noreturn]] void refuse_line(size_t line, const std::string& cause);
// In quotes, and cut to a length that suits a message.
std::string in_quotes(std::string_view word);

// Fills `words` with the runs of other characters.
void split(std::string_view text, std::string_view separators, std::vector<std::string_view>& words);
// Takes the next line off the front of `text`.
std::string_view take_line(std::string_view& text);
std::optional<int64_t> parse_integer(std::string_view word);
bool is_number(std::string_view word);

// Collects numbers that one program printed in one format.
class PrintedNumbers {
 public:
  // Takes integers, decimals, nan, inf, True, False and a+bj. Throws Error for anything else.
  void add(std::string_view word, size_t line);

  int64_t count() const { return static_cast<int64_t>(real_.size()); }
  bool are_integers() const { return are_integers_; }

  // One-dimensional: int64 or uint64 if all are plain integers, and otherwise float64 or complex128.
  TensorData finish() const;

 private:
  friend bool is_number(std::string_view word);

  bool try_add(std::string_view word);
  std::optional<double> parse_real(std::string_view word);
  void note_digits(std::string_view word, double value);

  std::vector<double> real_, imaginary_;
  std::vector<int64_t> integers_;
  bool are_integers_ = true;
  bool has_negative_ = false, has_unsigned_ = false;
  int significant_digits_ = 0;
  int decimals_ = INT_MIN;
  bool has_plain_notation_ = false, has_non_zero_ = false, are_round_ = true;
};

}  // namespace layerdiff
