#include "analyzer/tensor/slice.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <utility>

#include "recorder/error.h"

namespace layerdiff {
namespace {

std::vector<std::string_view> fields_of(std::string_view text, char separator) {
  std::vector<std::string_view> fields = split(text, separator);
  std::ranges::transform(fields, fields.begin(), [](std::string_view field) { return trimmed(field); });
  return fields;
}

Error bad_subscript(std::string_view text) {
  return Error{
      fmt::format("'{}' is not an index: write a whole number, start:stop, start:stop:step or ...", text)};
}

}  // namespace

Slice::Subscript Slice::parse_subscript(std::string_view text) {
  const std::vector<std::string_view> parts = fields_of(text, ':');
  if (text.empty() || parts.size() > 3) throw bad_subscript(text);
  const auto number = [&](size_t part) -> std::optional<int64_t> {
    if (part >= parts.size() || parts[part].empty()) return std::nullopt;
    int64_t value = 0;
    const char *first = std::to_address(parts[part].begin()), *last = std::to_address(parts[part].end());
    const auto [end, error] = std::from_chars(first, last, value);
    if (error != std::errc() || end != last) throw bad_subscript(text);
    return value;
  };
  const Subscript subscript{number(0), number(1), number(2).value_or(1), parts.size() == 1};
  if (subscript.step == 0) throw Error(fmt::format("the step in '{}' is 0", text));
  return subscript;
}

Slice::Slice(std::string_view text) {
  std::vector<std::string_view> parts = fields_of(text, ',');
  if (parts.back().empty()) parts.pop_back();
  for (const std::string_view part : parts) {
    if (part != "...") {
      subscripts_.push_back(parse_subscript(part));
    } else if (std::exchange(ellipsis_, subscripts_.size())) {
      throw Error(fmt::format("[{}] has more than one ...", text));
    }
  }
}

IndexRange Slice::range_of(const Subscript& subscript, size_t dim, const Shape& shape) {
  const int64_t size = shape[dim];
  const auto from_start = [&](int64_t index) { return index < 0 ? index + size : index; };
  if (subscript.is_single) {
    const int64_t given = subscript.start.value_or(0), index = from_start(given);
    if (index < 0 || index >= size) {
      throw Error(
          fmt::format("index {} is out of range for dimension {} of shape {}", given, dim, to_string(shape)));
    }
    return {index, 1, 1, true};
  }
  const int64_t step = std::clamp(subscript.step, -size - 1, size + 1);
  const int64_t low = step > 0 ? 0 : -1, high = low + size;
  const auto bound = [&](const std::optional<int64_t>& given, int64_t otherwise) {
    return given ? std::clamp(from_start(*given), low, high) : otherwise;
  };
  const int64_t first = bound(subscript.start, step > 0 ? low : high);
  const int64_t stop = bound(subscript.stop, step > 0 ? high : low);
  const int64_t length = step > 0 ? stop - first : first - stop;
  return {first, length > 0 ? (length - 1) / std::abs(step) + 1 : 0, step};
}

std::vector<IndexRange> Slice::ranges(const Shape& shape) const {
  if (subscripts_.size() > shape.size())
    throw Error(fmt::format("too many indices ({}) for shape {}", subscripts_.size(), to_string(shape)));
  std::vector<Subscript> all = subscripts_;
  all.insert(all.begin() + ellipsis_.value_or(all.size()), shape.size() - all.size(), Subscript());
  std::vector<IndexRange> result;
  result.reserve(shape.size());
  for (size_t dim = 0; dim < shape.size(); ++dim) result.push_back(range_of(all[dim], dim, shape));
  return result;
}

Array Slice::of(const Array& array) const {
  if (is_whole()) return array;
  const std::vector<IndexRange> taken = ranges(array.shape);
  Shape shape;
  for (const IndexRange& range : taken) {
    if (!range.is_single) shape.push_back(range.count);
  }
  Array result = make_array(array.dtype, shape);
  const Shape strides = Geometry::contiguous(array.dtype, array.shape).strides;
  const size_t width = info(array.dtype).size;
  for (int64_t position = 0, total = numel(result); position < total; ++position) {
    int64_t source = 0, rest = position;
    for (size_t dim = taken.size(); dim-- > 0; rest /= taken[dim].count)
      source += (taken[dim].first + rest % taken[dim].count * taken[dim].step) * strides[dim];
    std::memcpy(result.data.get() + position * width, array.data.get() + source * width, width);
  }
  return result;
}

}  // namespace layerdiff
