// LibTorch prints one matrix for each index of the leading dimensions, with the first of them changing
// fastest. A matrix has a format and a scale factor of its own, and a wide one comes in blocks of columns.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "analyzer/formats/file_access.h"
#include "analyzer/formats/formats.h"
#include "analyzer/formats/printed_numbers.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

constexpr std::string_view kTypeEnd = "Type{";  // as in "[ CPUFloatType{2,3} ]"
constexpr std::string_view kMatrixEnd = ".,.) =";
constexpr std::string_view kColumns = "Columns ";

class PrintoutReader {
 public:
  explicit PrintoutReader(std::string_view text) {
    const size_t type_end = text.find(kTypeEnd);
    if (type_end == std::string_view::npos)
      throw Error("it is a LibTorch printout that lacks its last line, such as [ CPUFloatType{2,3} ]");
    const size_t trailer = text.rfind('\n', type_end) + 1;
    body_ = text.substr(0, trailer);
    last_line_ = 1 + std::ranges::count(body_, '\n');
    read_trailer(text.substr(trailer));
  }

  TensorData read() && {
    while (!body_.empty()) {
      ++line_;
      read_line(take_line(body_));
    }
    finish_matrix();
    if (const auto missing = std::ranges::count(is_filled_, false); missing > 0) {
      refuse_line(last_line_, fmt::format("{} of the values of the shape {} are missing above", missing,
                                          to_string(data_.array.shape)));
    }
    return std::move(data_);
  }

 private:
  void read_trailer(std::string_view text) {
    const size_t sizes = text.find(kTypeEnd) + kTypeEnd.size();
    if (const size_t next = text.find(kTypeEnd, sizes); next != std::string_view::npos) {
      refuse_line(last_line_ + std::ranges::count(text.substr(0, next), '\n'),
                  "a second tensor ends here; put each tensor in a file of its own");
    }
    if (text.substr(0, sizes).find("Complex") != std::string_view::npos)
      refuse_line(last_line_,
                  "LibTorch prints only the real part of a complex tensor; save it with torch::save");
    split(text.substr(sizes, text.find('}', sizes) - sizes), ", ", words_);
    Shape shape;
    for (const std::string_view word : words_) shape.push_back(parse_integer(word).value_or(-1));
    const auto count = static_cast<size_t>(checked_geometry(DType::kFloat64, shape).numel());
    if (count > body_.size())
      refuse_line(last_line_, "there are too few values above for the shape " + to_string(shape));
    data_ = {make_zeros(DType::kFloat64, shape), true, std::vector<double>(count)};
    is_filled_.resize(count);
    rows_ = shape.empty() ? 1 : shape[std::max<size_t>(shape.size(), 2) - 2];
    width_ = columns_ = shape.size() < 2 ? 1 : shape.back();
  }

  void read_line(std::string_view line) {
    if (const size_t end = line.find(kMatrixEnd); end != std::string_view::npos)
      return start_matrix(line.substr(0, end));
    if (const size_t start = line.find(kColumns); start != std::string_view::npos)
      line = start_block(line.substr(start + kColumns.size()));
    if (line.empty()) return;
    split(line, kBlanks, words_);
    if (words_.back() == "*" && words_.size() > 1) return set_scale(words_[words_.size() - 2]);
    if (!has_begun_ && !is_number(words_[0])) {
      // `std::cout << "logits: " << tensor` leaves its label on the first row.
      split(line.substr(line.find_last_of(":=") + 1), kBlanks, words_);
      words_.erase(words_.begin(), std::find_if_not(words_.rbegin(), words_.rend(), is_number).base());
      if (std::ssize(words_) != width_ || data_.array.shape.size() > 2) return;
    }
    add_row();
  }

  void set_scale(std::string_view word) {
    PrintedNumbers scale;
    scale.add(word, line_);
    const Array value = to_doubles(scale.finish().array);
    scale_ = doubles(value)[0];
    has_begun_ = true;
  }

  void start_matrix(std::string_view heading) {
    finish_matrix();
    split(heading.substr(heading.rfind('(') + 1), ",", words_);
    const Shape& shape = data_.array.shape;
    bool fits = words_.size() + 2 == shape.size();
    matrix_ = 0;
    for (size_t dim = 0; fits && dim < words_.size(); ++dim) {
      const int64_t index = parse_integer(words_[dim]).value_or(0);
      fits = index >= 1 && index <= shape[dim];
      if (fits) matrix_ = matrix_ * shape[dim] + index - 1;
    }
    if (!fits) refuse_line(line_, "this matrix is not part of the shape " + to_string(shape));
    row_ = first_column_ = 0;
    width_ = columns_;
    scale_ = 1;
    has_begun_ = true;
  }

  // No line break follows "Columns 1 to 10", so the scale or the first value can run into the 10. The
  // number of values in a row tells where that ends. Returns what is left of the line.
  std::string_view start_block(std::string_view range) {
    const size_t to = range.find(" to ");
    const int64_t first = parse_integer(range.substr(0, to)).value_or(0);
    const std::string_view rest = to == std::string_view::npos ? "" : range.substr(to + 4);
    for (size_t digits = 1; first >= 1 && digits <= rest.size(); ++digits) {
      const std::optional<int64_t> last = parse_integer(rest.substr(0, digits));
      if (!last || *last > columns_) break;
      const std::string_view after = trimmed(rest.substr(digits));
      std::string_view next_lines = body_;
      split(after.empty() || after.ends_with('*') ? take_line(next_lines) : after, kBlanks, words_);
      if (!words_.empty() && words_.back() == "*") split(take_line(next_lines), kBlanks, words_);
      if (std::ssize(words_) != *last - first + 1) continue;
      first_column_ = first - 1;
      width_ = std::ssize(words_);
      row_ = 0;
      has_begun_ = true;
      return after;
    }
    refuse_line(
        line_, "these columns do not fit the row that follows, or the shape " + to_string(data_.array.shape));
  }

  void add_row() {
    for (const std::string_view word : words_) numbers_.add(word, line_);
    if (std::ssize(words_) != width_)
      refuse_line(line_, fmt::format("the row has {} values and should have {}", words_.size(), width_));
    const int64_t start = (matrix_ * rows_ + row_) * columns_ + first_column_;
    for (int64_t position = start; position < start + width_; ++position) {
      if (row_ >= rows_ || position >= std::ssize(is_filled_) || is_filled_[position])
        refuse_line(line_, "there are more rows than the shape " + to_string(data_.array.shape) + " has");
      is_filled_[position] = true;
      positions_.push_back(position);
    }
    ++row_;
    has_begun_ = true;
  }

  void finish_matrix() {
    const TensorData printed = std::exchange(numbers_, {}).finish();
    const Array values = to_doubles(printed.array);
    for (size_t i = 0; i < positions_.size(); ++i) {
      doubles(data_.array)[positions_[i]] = doubles(values)[i] * scale_;
      data_.print_error[positions_[i]] = printed.print_error[i] * std::abs(scale_);
    }
    positions_.clear();
  }

  std::string_view body_;
  size_t line_ = 0, last_line_ = 0;
  std::vector<std::string_view> words_;
  TensorData data_;
  std::vector<bool> is_filled_;
  int64_t rows_ = 0, columns_ = 0;
  bool has_begun_ = false;

  int64_t matrix_ = 0, row_ = 0, first_column_ = 0, width_ = 0;
  double scale_ = 1;
  PrintedNumbers numbers_;
  std::vector<int64_t> positions_;  // of each of those
};

}  // namespace

bool is_libtorch_printout(std::string_view text) {
  return text.find(kTypeEnd) != std::string_view::npos || text.find(kMatrixEnd) != std::string_view::npos ||
         text.find("Columns 1 to ") != std::string_view::npos;
}

TensorData parse_libtorch_printout(std::string_view text) { return PrintoutReader(text).read(); }

}  // namespace layerdiff
