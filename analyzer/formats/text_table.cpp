#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "analyzer/formats/file_access.h"
#include "analyzer/formats/formats.h"
#include "analyzer/formats/printed_numbers.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

constexpr std::string_view kSeparators = " \t,;|\"";
constexpr std::string_view kAroundCell = " \t\"";
constexpr std::string_view kShapeComment = "# shape:";

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

// The digits that follow a decimal comma may begin with zeros; an integer's do not.
bool is_odd_integer(std::string_view cell) {
  return cell == "-0" || (cell.size() > 1 && cell[0] == '0' && is_digit(cell[1]));
}

bool has_quoted_comma(std::string_view line) {
  bool is_quoted = false;
  return std::ranges::any_of(line,
                             [&](char letter) { return (is_quoted ^= letter == '"') && letter == ','; });
}

// A spreadsheet's "#DIV/0!" and old Visual C++'s "1.#INF" stand where a value does, and begin no comment.
std::string_view without_comment(std::string_view line) {
  const size_t mark = line.find('#');
  if (mark == std::string_view::npos) return line.starts_with("```") ? "" : line;
  const std::string_view word = line.substr(mark, line.find_first_of(kSeparators, mark) - mark);
  const bool is_value = word.ends_with('!') || word.ends_with('?') || word == "#N/A" ||
                        (mark > 0 && kBlanks.find(line[mark - 1]) == std::string_view::npos);
  return is_value ? line : trimmed(line.substr(0, mark));
}

bool names_a_shape(std::string_view line) {
  return std::ranges::any_of(std::array{"shape", "Shape", "size", "Size"},
                             [&](const char* word) { return line.find(word) != std::string_view::npos; });
}

// Whether the line is a title or a row of column names. Throws Error if values would be lost with it.
bool is_heading(std::string_view line, size_t number, bool among_integers) {
  std::vector<std::string_view> words;
  split(line, kSeparators, words);
  if (words.empty()) return true;
  const auto is_fraction = [](std::string_view word) { return is_number(word) && !parse_integer(word); };
  // As pandas writes it: a nameless index column, and columns that count from 0.
  if (line.starts_with(",0") &&
      std::ranges::all_of(words, [](auto word) { return parse_integer(word).has_value(); }))
    return true;
  const auto first = static_cast<unsigned char>(words[0][0]);
  const bool begins_like_number = is_digit(static_cast<char>(first)) || first == '.' || first == '+' ||
                                  first == '(' || (first == '-' && !words[0].starts_with("--")) ||
                                  words[0].starts_with("−");
  if (is_number(words[0]) || begins_like_number) return false;
  const bool labels_integers = among_integers && is_number(words.back()) &&
                               line.find_first_of(":=") != std::string_view::npos && !names_a_shape(line);
  if (labels_integers || std::ranges::any_of(words, is_fraction)) {
    refuse_line(number,
                in_quotes(words[0]) +
                    " is not a number, yet values follow it; put a title on a line of its own, or after '#'");
  }
  return true;
}

class TableReader {
 public:
  explicit TableReader(std::string_view text)
      : text_(text), has_points_(text.find('.') != std::string_view::npos) {}

  TensorData read() && {
    while (!text_.empty()) {
      ++line_;
      const std::string_view line = take_line(text_), content = without_comment(line);
      if (line.starts_with(kShapeComment)) stated_shape_ = parse_shape(line.substr(kShapeComment.size()));
      if (content.find_first_not_of(kSeparators) == std::string_view::npos) continue;
      if (rows_ == 0 && is_heading(content, line_, !has_points_)) {
        has_index_column_ =
            content.starts_with(',') || content.starts_with(';') || content.starts_with("\"\",");
        notes_ = {{FileNote::kHeaderLine, line_}};
      } else {
        add_row(content);
      }
    }
    return finish();
  }

 private:
  static std::optional<Shape> parse_shape(std::string_view text) {
    std::vector<std::string_view> words;
    split(text, " \t,;[]()", words);
    Shape shape;
    for (const std::string_view word : words) {
      const std::optional<int64_t> size = parse_integer(word);
      if (!size || *size < 0) return std::nullopt;
      shape.push_back(*size);
    }
    return shape;
  }

  void split_cells(std::string_view line, char separator) {
    cells_.clear();
    for (size_t start = 0; start <= line.size();) {
      const size_t end = std::min(line.find(separator, start), line.size());
      cells_.push_back(trimmed(line.substr(start, end - start), kAroundCell));
      start = end + 1;
    }
    while (!cells_.empty() && cells_.back().empty()) cells_.pop_back();
  }

  void split_row(std::string_view line) {
    if (line.find(';') != std::string_view::npos) {
      // Semicolons are what separates cells where the comma is the decimal sign.
      with_points_ = line;
      std::ranges::replace(with_points_, ',', '.');
      return split_cells(with_points_, ';');
    }
    if (line.find('|') != std::string_view::npos) return split_cells(trimmed(line, "|"), '|');
    if (line.find(',') == std::string_view::npos) {
      if (line.find("\t\t") != std::string_view::npos) refuse_line(line_, "a cell between two tabs is empty");
      return split(line, " \t\"", cells_);
    }
    split_cells(line, ',');
    const auto is_in_doubt = [&](std::string_view cell) {
      return cell.find_first_of(" \t") != std::string_view::npos ||
             (cells_.size() == 2 && !has_points_ && is_odd_integer(cell));
    };
    const size_t width = std::exchange(comma_width_, cells_.size());
    const bool has_grown = width > 0 && cells_.size() > width && !(rows_ == 1 && first_row_) &&
                           std::ranges::count(cells_, std::string_view()) == 0;
    if (has_grown || has_quoted_comma(line) || std::ranges::any_of(cells_, is_in_doubt)) {
      refuse_line(line_, "in " + in_quotes(line) +
                             " a comma may separate two values or be part of one; write decimal points, no "
                             "thousands separators, and one kind of separator");
    }
  }

  void add_row(std::string_view line) {
    split_row(line);
    const auto cells = std::span(cells_).subspan(has_index_column_ && !cells_.empty() ? 1 : 0);
    if (std::ranges::count(cells, std::string_view()) > 0)
      refuse_line(line_, "a cell is empty; write nan for a missing value");
    for (const std::string_view cell : cells) numbers_.add(cell, line_);
    if (rows_++ == 0) {
      columns_ = std::ssize(cells);
      first_row_ = numbers_.are_integers() && columns_ <= 8 ? parse_shape(line) : std::nullopt;
      first_line_ = line_;
    }
    is_ragged_ |= std::ssize(cells) != columns_;
  }

  // C++ programs often write the sizes first.
  bool starts_with_shape() const {
    if (!first_row_ || (numbers_.are_integers() && !is_ragged_)) return false;
    double product = 1;
    for (const int64_t size : *first_row_) product *= static_cast<double>(size);
    return product > 2 && product == static_cast<double>(numbers_.count() - columns_);
  }

  TensorData finish() {
    if (stated_shape_ && checked_geometry(DType::kUInt8, *stated_shape_).numel() != numbers_.count()) {
      throw Error(fmt::format("its header gives the shape {}, and it has {} values",
                              to_string(*stated_shape_), numbers_.count()));
    }
    if (numbers_.count() == 0 && !stated_shape_)
      throw Error(line_ == 0 ? "it is empty" : "no line of it holds numbers");
    TensorData data = numbers_.finish();
    data.notes = std::move(notes_);
    if (!stated_shape_ && starts_with_shape()) {
      const size_t skipped = columns_ * info(data.array.dtype).size;
      data.array.data = {data.array.data, data.array.data.get() + skipped};
      data.print_error.erase(data.print_error.begin(),
                             data.print_error.begin() + static_cast<ptrdiff_t>(skipped / sizeof(double)));
      data.array.shape = {numbers_.count() - columns_};
      data.notes.push_back({FileNote::kShapeLine, first_line_});
      if (columns_ > 1) stated_shape_ = first_row_;
    } else if (!is_ragged_ && rows_ > 1 && columns_ > 1) {
      data.array.shape = {rows_, columns_};
    }
    data.has_shape = stated_shape_.has_value();
    if (stated_shape_) data.array.shape = *stated_shape_;
    return data;
  }

  std::string_view text_;
  const bool has_points_;
  size_t line_ = 0, first_line_ = 0;
  std::vector<std::string_view> cells_;
  std::string with_points_;
  PrintedNumbers numbers_;
  int64_t rows_ = 0, columns_ = 0;
  size_t comma_width_ = 0;  // of the last row that had commas
  bool is_ragged_ = false;
  bool has_index_column_ = false;  // pandas leaves that column without a name
  std::optional<Shape> stated_shape_, first_row_;
  std::vector<FileNote> notes_;
};

}  // namespace

TensorData parse_table(std::string_view text) { return TableReader(text).read(); }

}  // namespace layerdiff
