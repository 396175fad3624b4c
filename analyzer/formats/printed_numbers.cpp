#include "analyzer/formats/printed_numbers.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "recorder/error.h"

namespace layerdiff {
namespace {

constexpr int kStreamDigits = 6;  // of an ofstream at its default precision
constexpr int kFloat32Digits = 9;
constexpr int kLargestExponent = 400;
constexpr size_t kQuotedBytes = 40;

template <typename Number>
std::optional<Number> parse_whole(std::string_view word) {
  if (word.starts_with('+') && !word.starts_with("+-")) word.remove_prefix(1);
  Number value{};
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
  return error == std::errc() && end == word.data() + word.size() ? std::optional(value) : std::nullopt;
}

double half_unit(int exponent) {
  static const std::vector<double> kHalves = [] {
    std::vector<double> halves;
    for (int power = -kLargestExponent; power <= kLargestExponent; ++power)
      halves.push_back(std::pow(10.0, power) / 2);
    return halves;
  }();
  return kHalves[std::clamp(exponent, -kLargestExponent, kLargestExponent) + kLargestExponent];
}

// Where the imaginary part of "1e-3-2e-3" begins.
size_t imaginary_start(std::string_view word) {
  size_t at = word.size();
  while (at-- > 1) {
    if ((word[at] == '+' || word[at] == '-') && word[at - 1] != 'e' && word[at - 1] != 'E') return at;
  }
  return 0;
}

}  // namespace

void refuse_line(size_t line, const std::string& cause) {
  throw Error(fmt::format("line {}: {}", line, cause));
}

std::string in_quotes(std::string_view word) {
  return fmt::format("'{}'{}", word.substr(0, kQuotedBytes), word.size() > kQuotedBytes ? " (and more)" : "");
}

void split(std::string_view text, std::string_view separators, std::vector<std::string_view>& words) {
  std::array<bool, UCHAR_MAX + 1> table{};
  for (const unsigned char separator : separators) table[separator] = true;
  const auto separates = [&](unsigned char letter) { return table[letter]; };
  words.clear();
  for (auto at = text.begin(); (at = std::find_if_not(at, text.end(), separates)) != text.end();) {
    const auto end = std::find_if(at, text.end(), separates);
    words.emplace_back(at, end);
    at = end;
  }
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(text.size(), line.size() + 1));
  return trimmed(line);
}

std::optional<int64_t> parse_integer(std::string_view word) { return parse_whole<int64_t>(word); }

bool is_number(std::string_view word) { return PrintedNumbers().try_add(word); }

void PrintedNumbers::note_digits(std::string_view word, double value) {
  int significant = 0, decimals = 0;
  bool is_fraction = false;
  size_t at = 0;
  for (; at < word.size() && word[at] != 'e' && word[at] != 'E'; ++at) {
    is_fraction |= word[at] == '.';
    if (word[at] < '0') continue;
    decimals += static_cast<int>(is_fraction);
    significant += static_cast<int>(significant > 0 || word[at] != '0');
  }
  const bool is_plain = at == word.size();
  const int64_t exponent = is_plain ? 0 : parse_integer(word.substr(at + 1)).value_or(0);
  has_plain_notation_ |= is_plain;
  has_non_zero_ |= value != 0;
  are_round_ &= value * 16 == std::floor(value * 16);
  significant_digits_ = std::max(significant_digits_, significant);
  if (is_plain || value != 0) {
    decimals_ = std::max<int>(decimals_,
                              decimals - std::clamp<int64_t>(exponent, -kLargestExponent, kLargestExponent));
  }
}

std::optional<double> PrintedNumbers::parse_real(std::string_view word) {
  const std::optional<double> value = parse_whole<double>(word);
  if (value && std::isfinite(*value)) note_digits(word, *value);
  return value;
}

bool PrintedNumbers::try_add(std::string_view word) {
  if (word == "True" || word == "true" || word == "TRUE") word = "1";
  if (word == "False" || word == "false" || word == "FALSE") word = "0";
  std::optional<double> imaginary;
  if (word.ends_with('j') || word.ends_with("j)")) {
    word = trimmed(word, "(j)");
    const size_t start = imaginary_start(word);
    imaginary = parse_real(word.substr(start));
    if (!imaginary) return false;
    word = start == 0 ? "0" : trimmed(word.substr(0, start));
  }
  const std::optional<double> real = parse_real(word);
  if (!real) return false;
  if (imaginary) {
    imaginary_.resize(real_.size());
    imaginary_.push_back(*imaginary);
  }
  real_.push_back(*real);
  if (!are_integers_) return true;
  const std::optional<int64_t> integer = parse_integer(word);
  const std::optional<uint64_t> large = integer ? std::nullopt : parse_whole<uint64_t>(word);
  has_negative_ |= *real < 0;
  has_unsigned_ |= large.has_value();
  are_integers_ = !imaginary && (integer || large) && !(has_negative_ && has_unsigned_);
  integers_.push_back(integer.value_or(static_cast<int64_t>(large.value_or(0))));
  return true;
}

void PrintedNumbers::add(std::string_view word, size_t line) {
  if (try_add(word)) return;
  if (word.find("...") != std::string_view::npos || word.find("…") != std::string_view::npos) {
    refuse_line(
        line,
        "'...' stands for values that were left out; print them all after "
        "torch.set_printoptions(profile=\"full\") or numpy.set_printoptions(threshold=sys.maxsize), or "
        "save the tensor");
  }
  refuse_line(line, in_quotes(word) + " is not a number");
}

// A format keeps either so many decimals or so many significant digits, and may drop trailing zeros. The most
// that any number shows of each is a bound on both, so the format itself need not be known.
TensorData PrintedNumbers::finish() const {
  const bool is_complex = !imaginary_.empty();
  TensorData data{make_zeros(is_complex ? DType::kComplex128 : DType::kFloat64, {count()}), false};
  const std::span<double> values = doubles(to_doubles(data.array));
  for (size_t i = 0; i < real_.size(); ++i) values[is_complex ? 2 * i : i] = real_[i];
  for (size_t i = 0; i < imaginary_.size(); ++i) values[2 * i + 1] = imaginary_[i];

  // Rounding does not turn arbitrary values into nothing but 3, 0.5 and 1.25.
  const bool are_exact =
      are_round_ && has_plain_notation_ && (has_non_zero_ || decimals_ == 0 || count() <= kFewNumbers);
  const int digits = are_exact ? std::max(significant_digits_, kStreamDigits) : significant_digits_;
  const double least = decimals_ == INT_MIN || (are_exact && decimals_ < 4) ? 0 : half_unit(-decimals_);
  data.print_error.reserve(values.size());
  for (const double value : values) {
    const bool has_digits = value != 0 && std::isfinite(value);
    const int exponent = has_digits ? static_cast<int>(std::floor(std::log10(std::abs(value)))) : 0;
    // The shortest text that reads back as the same float32 can be off by more than its last digit.
    const double half_gap = digits <= kFloat32Digits ? std::abs(value) * epsilon(DType::kFloat32) / 2 : 0;
    data.print_error.push_back(has_digits ? std::max({least, half_unit(exponent + 1 - digits), half_gap})
                                          : least);
  }
  if (are_integers_) {
    data.array.dtype = has_unsigned_ ? DType::kUInt64 : DType::kInt64;
    std::ranges::copy(std::as_bytes(std::span(integers_)), data.array.data.get());
  }
  return data;
}

}  // namespace layerdiff
