#include "analyzer/render/page/plots.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>

namespace layerdiff {
namespace {

constexpr int64_t kValueBins = 48;
constexpr int64_t kProfileBars = 128;
constexpr size_t kMostErrorBins = 64;
// A last dimension this short holds colours or complex parts, and makes no side of a plane.
constexpr int64_t kMostComponents = 4;

using Values = std::span<const double>;

// Infinite where a NaN or Inf is on one side only.
double error_of(double a, double b) {
  if (std::isfinite(a) && std::isfinite(b)) return std::min(std::abs(b - a), DBL_MAX);
  const bool agree = a == b || (std::isnan(a) && std::isnan(b)) || (a < kMaskedBelow && b < kMaskedBelow);
  return agree ? 0 : INFINITY;
}

std::vector<int64_t> bin_counts(Values values, Range range) {
  std::vector<int64_t> counts(kValueBins);
  for (const double value : values) {
    if (std::isfinite(value))
      ++counts[std::min(static_cast<int64_t>(share_of(value, range) * kValueBins), kValueBins - 1)];
  }
  return counts;
}

ErrorHistogram error_histogram(Values errors) {
  constexpr int kExponents = 2048, kBias = 1023;
  std::vector<int64_t> counts(kExponents);
  ErrorHistogram result;
  for (const double error : errors)
    ++(error == 0 ? result.equal : counts[std::bit_cast<uint64_t>(error) >> 52]);
  counts.pop_back();  // of infinity
  while (!counts.empty() && counts.back() == 0) counts.pop_back();
  size_t first = std::ranges::find_if(counts, [](int64_t count) { return count > 0; }) - counts.begin();
  for (; counts.size() - first > kMostErrorBins; ++first) counts[first + 1] += counts[first];
  result.first_exponent = static_cast<int>(first) - kBias;
  result.counts.assign(counts.begin() + first, counts.end());
  return result;
}

Profile profile_of(Values errors, const Geometry& layout, size_t dim, int64_t worst) {
  const int64_t size = layout.shape[dim], stride = layout.strides[dim];
  const int64_t group = divided_up(size, kProfileBars), bars = divided_up(size, group);
  Profile profile{dim,
                  size,
                  group,
                  worst,
                  std::vector<double>(bars),
                  std::vector<double>(bars),
                  std::vector<int64_t>(bars)};
  for (Values rest = errors; !rest.empty();) {
    for (int64_t bar = 0; bar < bars; ++bar) {
      const int64_t count = std::min(group, size - bar * group) * stride;
      double largest = profile.max_abs[bar], squares = 0;
      for (const double error : rest.first(count)) {
        if (std::isinf(error)) {
          ++profile.non_finite[bar];
        } else {
          largest = std::max(largest, error);
          squares += error * error;
        }
      }
      profile.max_abs[bar] = largest;
      profile.rms[bar] += squares;
      rest = rest.subspan(count);
    }
  }
  for (int64_t bar = 0; bar < bars; ++bar) {
    const int64_t count = std::min(group, size - bar * group) * (std::ssize(errors) / size);
    profile.rms[bar] =
        std::min(std::sqrt(profile.rms[bar] / static_cast<double>(count)), profile.max_abs[bar]);
  }
  return profile;
}

// Everything but the cells and their ranges.
HeatMaps choose_plane(const Shape& shape, const Shape& worst, int64_t side) {
  std::vector<size_t> dims;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] > 1) dims.push_back(dim);
  }
  if (dims.size() > 2 && shape[dims.back()] <= kMostComponents && shape[dims.rbegin()[1]] > kMostComponents)
    dims.pop_back();
  HeatMaps maps{.origin = worst, .column_dim = dims.empty() ? shape.size() - 1 : dims.back()};
  const int64_t width = shape[maps.column_dim];
  if (dims.size() > 1) {
    maps.row_dim = dims.rbegin()[1];
    const int64_t height = shape[dims.rbegin()[1]];
    maps.row_group = divided_up(height, side);
    maps.column_group = divided_up(width, side);
    maps.rows = divided_up(height, maps.row_group);
    maps.columns = divided_up(width, maps.column_group);
  } else {
    maps.column_group = divided_up(width, side * side);
    const int64_t cells = divided_up(width, maps.column_group);
    maps.columns =
        std::min(cells, static_cast<int64_t>(std::ceil(std::sqrt(2 * static_cast<double>(cells)))));
    maps.rows = divided_up(cells, maps.columns);
  }
  std::vector<std::string> subscripts(shape.size(), ":");
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (dim == maps.column_dim || dim == maps.row_dim) {
      maps.origin[dim] = 0;
    } else {
      subscripts[dim] = std::to_string(worst[dim]);
    }
  }
  maps.plane = fmt::format("[{}]", fmt::join(subscripts, ","));
  return maps;
}

// The position of each cell's worst element, by rows. A wrapped dimension may leave the last row short.
std::vector<int64_t> cell_positions(const HeatMaps& maps, const Geometry& layout, Values errors) {
  int64_t start = 0;
  for (size_t dim = 0; dim < maps.origin.size(); ++dim) start += maps.origin[dim] * layout.strides[dim];
  const int64_t height = maps.row_dim ? layout.shape[*maps.row_dim] : 1,
                width = layout.shape[maps.column_dim];
  const int64_t row_stride = maps.row_dim ? layout.strides[*maps.row_dim] : 0;
  const int64_t across = divided_up(width, maps.column_group);
  std::vector<int64_t> positions(divided_up(height, maps.row_group) * across, -1);
  for (int64_t row = 0; row < height; ++row) {
    for (int64_t column = 0; column < width; ++column) {
      const int64_t position = start + row * row_stride + column * layout.strides[maps.column_dim];
      int64_t& chosen = positions[row / maps.row_group * across + column / maps.column_group];
      if (chosen < 0 || errors[position] > errors[chosen]) chosen = position;
    }
  }
  return positions;
}

std::vector<uint8_t> cells_of(Values values, Range range, size_t count) {
  std::vector<uint8_t> cells(count, kBlankCell);
  std::ranges::transform(values, cells.begin(), [&](double value) -> uint8_t {
    if (std::isnan(value)) return kNanCell;
    if (std::isinf(value)) return value > 0 ? kPositiveInfCell : kNegativeInfCell;
    return static_cast<uint8_t>(std::lround(share_of(value, range) * int{kTopLevel}));
  });
  return cells;
}

void fill_cells(HeatMaps& maps, const Geometry& layout, Values reference, Values candidate, Values errors) {
  std::vector<double> wanted, got, differences;
  for (const int64_t position : cell_positions(maps, layout, errors)) {
    wanted.push_back(reference[position]);
    got.push_back(candidate[position]);
    const double error = errors[position];
    differences.push_back(error == 0 ? 0 : got.back() - wanted.back());
    if (std::isfinite(error)) maps.largest_difference = std::max(maps.largest_difference, error);
  }
  maps.values = range_of(wanted, got);
  const size_t count = maps.rows * maps.columns;
  maps.reference = cells_of(wanted, maps.values, count);
  maps.candidate = cells_of(got, maps.values, count);
  maps.difference = cells_of(differences, {-maps.largest_difference, maps.largest_difference}, count);
}

}  // namespace

Plots plots_of(const Array& reference, const Array& candidate, int64_t map_side) {
  const Array wide_reference = to_doubles(reference), wide_candidate = to_doubles(candidate);
  const Values wanted = doubles(wide_reference), got = doubles(wide_candidate);
  std::vector<double> errors(wanted.size());
  std::ranges::transform(wanted, got, errors.begin(), error_of);

  Plots plots{wide_reference.shape.empty() ? Shape{1} : wide_reference.shape};
  const Geometry layout = Geometry::contiguous(DType::kFloat64, plots.shape);
  const Shape worst = index_of(std::ranges::max_element(errors) - errors.begin(), plots.shape);
  const Range range = range_of(wanted, got);
  plots.values = {range, bin_counts(wanted, range), bin_counts(got, range)};
  plots.errors = error_histogram(errors);
  for (size_t dim = 0; dim < worst.size(); ++dim) {
    if (plots.shape[dim] > 1 && plots.errors.equal < std::ssize(errors))
      plots.profiles.push_back(profile_of(errors, layout, dim, worst[dim]));
  }
  plots.maps = choose_plane(plots.shape, worst, map_side);
  fill_cells(plots.maps, layout, wanted, got, errors);
  return plots;
}

}  // namespace layerdiff
