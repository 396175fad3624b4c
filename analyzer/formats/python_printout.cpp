#include <fmt/format.h>

#include <algorithm>

#include "analyzer/formats/file_access.h"
#include "analyzer/formats/formats.h"
#include "analyzer/formats/printed_numbers.h"

namespace layerdiff {
namespace {

constexpr std::string_view kGaps = " \t\r\n,";
constexpr size_t kMaxBrackets = 64;
constexpr int kMaxHeadingLines = 50;

bool starts_with_number(std::string_view line) {
  return is_number(line.substr(0, line.find_first_of(" \t\r\n,;")));
}

bool values_follow(std::string_view rest) {
  rest = trimmed(rest, kGaps);
  return starts_with_number(rest) || rest.starts_with("tensor(");
}

// Where the values begin: after "tensor(" or "array(", or at a bracket that opens a line or follows a label.
size_t find_start(std::string_view text) {
  std::string_view rest = text;
  for (int count = 0; count < kMaxHeadingLines && !rest.empty(); ++count) {
    const std::string_view line = take_line(rest);
    if (line.empty() || line.starts_with('#')) continue;
    const auto offset = static_cast<size_t>(line.data() - text.data());
    for (const std::string_view call : {"tensor(", "array("}) {
      if (const size_t at = line.find(call); at != std::string_view::npos) return offset + at + call.size();
    }
    const size_t bracket = line.find('[');
    const std::string_view first =
        bracket == std::string_view::npos ? "" : trimmed(line.substr(bracket), "[ ");
    const std::string_view word = first.substr(0, first.find_first_of(" ,]"));
    // A header may well give the shape in brackets.
    const bool is_fraction = is_number(word) && !parse_integer(word);
    const bool opens_line = bracket == 0 && (word.empty() || is_number(word));
    if (is_fraction || (opens_line && !(line.ends_with(']') && values_follow(rest)))) return offset + bracket;
    if (starts_with_number(line)) break;
  }
  return std::string_view::npos;
}

class PythonPrintoutReader {
 public:
  PythonPrintoutReader(std::string_view text, size_t start)
      : text_(text), at_(start), line_(1 + std::ranges::count(text.substr(0, start), '\n')) {}

  TensorData read() && {
    read_item(0);
    TensorData data = numbers_.finish();
    data.has_shape = true;
    data.array.shape = shape_;
    const std::string_view rest = text_.substr(at_);
    if (const size_t size = rest.find("size=("); size != std::string_view::npos && numbers_.count() == 0)
      data.array.shape = empty_shape(rest.substr(size + 6));
    if (rest.find("float16") != std::string_view::npos)
      data.printed_dtype =
          rest.find("bfloat16") != std::string_view::npos ? DType::kBFloat16 : DType::kFloat16;
    check_remainder(rest);
    return data;
  }

 private:
  char peek() {
    for (; at_ < text_.size() && kGaps.find(text_[at_]) != std::string_view::npos; ++at_)
      line_ += static_cast<size_t>(text_[at_] == '\n');
    if (at_ == text_.size()) refuse_line(line_, "the printout ends before its brackets close");
    return text_[at_];
  }

  void read_number() {
    const auto word_end = [&](size_t from) {
      return std::min(text_.find_first_of(" \t\r\n,[])", from), text_.size());
    };
    size_t end = text_[at_] == '(' ? std::min(text_.find(')', at_), text_.size() - 1) + 1 : word_end(at_ + 1);
    // NumPy pads inside a complex number: "1.5 +2.j".
    if (const size_t next = text_.find_first_not_of(' ', end);
        next != std::string_view::npos && text_[end - 1] != 'j' &&
        (text_[next] == '+' || text_[next] == '-') && text_[word_end(next) - 1] == 'j') {
      end = word_end(next);
    }
    numbers_.add(text_.substr(at_, end - at_), line_);
    at_ = end;
  }

  void read_item(size_t depth) {
    if (peek() != '[') {
      read_number();
      if (depth != shape_.size())
        refuse_line(line_, "a number stands where the rows before it have a bracket");
      return;
    }
    if (depth == kMaxBrackets) refuse_line(line_, "the brackets nest more than 64 deep");
    if (depth == shape_.size() && numbers_.count() > 0)
      refuse_line(line_, "a bracket stands where the rows before it have a number");
    if (depth == shape_.size()) shape_.push_back(-1);
    int64_t count = 0;
    for (++at_; peek() != ']'; ++count) read_item(depth + 1);
    ++at_;
    if (shape_[depth] >= 0 && shape_[depth] != count)
      refuse_line(line_, fmt::format("a row has {} items, and those before it {}", count, shape_[depth]));
    shape_[depth] = count;
  }

  Shape empty_shape(std::string_view sizes) const {
    std::vector<std::string_view> words;
    split(sizes.substr(0, sizes.find(')')), kGaps, words);
    Shape shape;
    for (const std::string_view word : words) shape.push_back(parse_integer(word).value_or(-1));
    if (checked_geometry(DType::kUInt8, shape).numel() != 0)
      refuse_line(line_, "the printout has a size and no values");
    return shape;
  }

  // Such as ", dtype=torch.float64)", or MXNet's "<NDArray 2x3 @cpu(0)>".
  void check_remainder(std::string_view rest) {
    for (; !rest.empty(); ++line_) {
      const std::string_view line = trimmed(take_line(rest), " ,");
      const bool has_values =
          line.find("tensor(") != std::string_view::npos || line.find("array(") != std::string_view::npos ||
          (line.find('[') != std::string_view::npos && line.find("Size([") == std::string_view::npos) ||
          starts_with_number(line);
      if (has_values)
        refuse_line(line_, "more values follow the first tensor; put each tensor in a file of its own");
    }
  }

  std::string_view text_;
  size_t at_, line_;
  Shape shape_;
  PrintedNumbers numbers_;
};

}  // namespace

bool is_python_printout(std::string_view text) { return find_start(text) != std::string_view::npos; }

TensorData parse_python_printout(std::string_view text) {
  return PythonPrintoutReader(text, find_start(text)).read();
}

}  // namespace layerdiff
