#include "analyzer/sketch/lines.h"

#include <cmath>
#include <cstring>

#include "analyzer/judge/recipe.h"

namespace layerdiff {
namespace {

// For each wanted line an offered one of its direction: in its own place if that fits, or else the nearest.
std::optional<std::vector<size_t>> pair_lines(std::span<const Line> wanted, std::span<const Line> offered) {
  std::multimap<double, size_t> by_direction;
  for (size_t i = 0; i < offered.size(); ++i) by_direction.emplace(std::abs(offered[i].direction), i);
  std::vector<size_t> order;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const double direction = std::abs(wanted[i].direction);
    const auto off = [&](size_t other) { return std::abs(std::abs(offered[other].direction) - direction); };
    size_t best = i;
    for (auto near = by_direction.lower_bound(direction - kSameDirection);
         !(off(i) <= kSameDirection) && near != by_direction.end() && off(near->second) < off(best); ++near)
      best = near->second;
    if (!(off(best) <= kSameDirection) && wanted[i].length > 0) return std::nullopt;
    order.push_back(best);
  }
  return order;
}

std::optional<Array> from_rows(std::span<const Line> wanted, const Array& values) {
  const size_t width = numel(values) / wanted.size();
  const std::vector<Line> offered = profile_rows(values, std::ssize(wanted));
  const auto order = pair_lines(wanted, offered);
  if (!order) return std::nullopt;
  Array result = make_array(values.dtype, values.shape);
  for (size_t row = 0; row < wanted.size(); ++row) {
    const Line &own = wanted[row], &other = offered[(*order)[row]];
    const double factor =
        own.length > 0 ? std::copysign(double{own.length} / other.length, own.direction * other.direction)
                       : 0;
    std::ranges::transform(doubles(values).subspan((*order)[row] * width, width),
                           &doubles(result)[row * width], [&](double value) { return factor * value; });
  }
  return result;
}

}  // namespace

size_t line_count(const Geometry& weight) {
  const Shape shape = squeezed(weight.shape);
  if (shape.size() < 2 || weight.numel() == 0 || !is_inexact(weight.dtype) || is_complex(weight.dtype))
    return 0;
  return shape[0] + (shape.size() == 2 ? shape[1] : 0);
}

std::string packed_lines(const Array& weight) {
  const Array values = reshaped(to_doubles(weight), squeezed(weight.shape));
  std::vector<Line> lines = profile_rows(values, values.shape[0]);
  if (values.shape.size() == 2)
    std::ranges::copy(profile_rows(transposed(values), values.shape[1]), std::back_inserter(lines));
  return {reinterpret_cast<const char*>(lines.data()), lines.size() * sizeof(Line)};
}

std::optional<Array> from_lines(const Digest& digest, const Array& values) {
  const Geometry& geometry = digest.tensor.geometry;
  std::vector<Line> lines(line_count(geometry));
  if (lines.empty() || digest.lines.size() != lines.size() * sizeof(Line) || !is_inexact(values.dtype) ||
      is_complex(values.dtype))
    return std::nullopt;
  std::memcpy(lines.data(), digest.lines.data(), digest.lines.size());
  const Array matrix = reshaped(to_doubles(values), squeezed(geometry.shape));
  const auto rows = std::span(lines).first(matrix.shape[0]), columns = std::span(lines).subspan(rows.size());
  std::optional<Array> restored = from_rows(rows, matrix);
  if (!restored && !columns.empty()) {
    if (const auto by_columns = from_rows(columns, transposed(matrix))) restored = transposed(*by_columns);
  }
  if (restored) restored = narrowed(*restored, geometry.dtype);
  const auto off = restored ? estimate(digest, geometry, *restored) : std::nullopt;
  return off && off->deviation <= kRestoredWeight ? restored : std::nullopt;
}

}  // namespace layerdiff
