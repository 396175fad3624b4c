// Two tensors boiled down to what a page can draw.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>

#include "analyzer/render/page/page_data.h"

namespace layerdiff {
namespace {

constexpr int64_t kValueBins = 48;
constexpr int64_t kProfileBars = 128;
constexpr size_t kMostErrorBins = 64;
// A last dimension this short holds colours or complex parts, and makes no side of a plane.
constexpr int64_t kMostComponents = 4;

// A mask's values are left out of a range that they would stretch by this factor.
constexpr double kMaskStretch = 50;

// A cell of a heat map is a level within the map's range, or one of these.
enum Cell : uint8_t { kTopLevel = 250, kBlankCell = 252, kNanCell, kPositiveInfCell, kNegativeInfCell };

// The plane through the worst element. A cell that covers several elements shows the worst of them.
struct HeatMaps {
  std::string plane;              // as a slice: "[0,26,:,:]"
  Shape origin;                   // the index of its first element
  std::optional<size_t> row_dim;  // empty if one dimension is wrapped into rows
  size_t column_dim = 0;
  int64_t rows = 1, columns = 1;
  int64_t row_group = 1, column_group = 1;  // elements to a cell
};

using Values = std::span<const double>;

// Infinite where a NaN or Inf is on one side only.
double error_of(double a, double b) {
  if (std::isfinite(a) && std::isfinite(b)) return std::min(std::abs(b - a), DBL_MAX);
  const bool agree = a == b || (std::isnan(a) && std::isnan(b)) || (a < kMaskedBelow && b < kMaskedBelow);
  return agree ? 0 : INFINITY;
}

// Equal bins. Values beyond the range, as in an attention mask, count in those at its ends.
std::vector<int64_t> bin_counts(Values values, Range range) {
  std::vector<int64_t> counts(kValueBins);
  for (const double value : values) {
    if (std::isfinite(value))
      ++counts[std::min(static_cast<int64_t>(share_of(value, range) * kValueBins), kValueBins - 1)];
  }
  return counts;
}

// counts[i] is of the absolute differences from 2^(firstExponent + i) to twice that.
Json error_histogram(Values errors) {
  constexpr int kExponents = 2048, kBias = 1023;
  std::vector<int64_t> counts(kExponents);
  int64_t equal = 0;
  for (const double error : errors) ++(error == 0 ? equal : counts[std::bit_cast<uint64_t>(error) >> 52]);
  counts.pop_back();  // of infinity
  while (!counts.empty() && counts.back() == 0) counts.pop_back();
  size_t first = std::ranges::find_if(counts, [](int64_t count) { return count > 0; }) - counts.begin();
  for (; counts.size() - first > kMostErrorBins; ++first) counts[first + 1] += counts[first];
  return {{"firstExponent", static_cast<int>(first) - kBias},
          {"counts", std::vector(counts.begin() + first, counts.end())},
          {"equal", equal}};
}

// The error along one dimension, in groups of consecutive indices.
Json profile_of(Values errors, const Geometry& layout, size_t dim, int64_t worst) {
  const int64_t size = layout.shape[dim], stride = layout.strides[dim];
  const int64_t group = divided_up(size, kProfileBars), bars = divided_up(size, group);
  std::vector<double> max_abs(bars), sums(bars);
  std::vector<int64_t> non_finite(bars);
  for (Values rest = errors; !rest.empty();) {
    for (int64_t bar = 0; bar < bars; ++bar) {
      const int64_t count = std::min(group, size - bar * group) * stride;
      double largest = max_abs[bar], squares = 0;
      for (const double error : rest.first(count)) {
        if (std::isinf(error)) {
          ++non_finite[bar];
        } else {
          largest = std::max(largest, error);
          squares += error * error;
        }
      }
      max_abs[bar] = largest;
      sums[bar] += squares;
      rest = rest.subspan(count);
    }
  }
  Json profile{{"dim", dim}, {"size", size}, {"group", group}, {"worst", worst}, {"nonFinite", non_finite}};
  for (int64_t bar = 0; bar < bars; ++bar) {
    const int64_t count = std::min(group, size - bar * group) * (std::ssize(errors) / size);
    profile["maxAbs"].push_back(number(max_abs[bar], kPlotDigits));
    profile["rms"].push_back(
        number(std::min(std::sqrt(sums[bar] / static_cast<double>(count)), max_abs[bar]), kPlotDigits));
  }
  return profile;
}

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
  Names subscripts(shape.size(), ":");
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

std::string cells_of(Values values, Range range, size_t count) {
  std::vector<uint8_t> cells(count, kBlankCell);
  std::ranges::transform(values, cells.begin(), [&](double value) -> uint8_t {
    if (std::isnan(value)) return kNanCell;
    if (std::isinf(value)) return value > 0 ? kPositiveInfCell : kNegativeInfCell;
    return static_cast<uint8_t>(std::lround(share_of(value, range) * int{kTopLevel}));
  });
  return base64(cells);
}

Json heat_maps(const HeatMaps& maps, const Geometry& layout, Values reference, Values candidate,
               Values errors) {
  std::vector<double> wanted, got, differences;
  double largest = 0;
  for (const int64_t position : cell_positions(maps, layout, errors)) {
    wanted.push_back(reference[position]);
    got.push_back(candidate[position]);
    const double error = errors[position];
    differences.push_back(error == 0 ? 0 : got.back() - wanted.back());
    if (std::isfinite(error)) largest = std::max(largest, error);
  }
  const Range range = range_of(wanted, got);
  const size_t count = maps.rows * maps.columns;
  return {{"plane", maps.plane},
          {"origin", maps.origin},
          {"rowDim", maps.row_dim ? Json(*maps.row_dim) : Json()},
          {"columnDim", maps.column_dim},
          {"rows", maps.rows},
          {"columns", maps.columns},
          {"rowGroup", maps.row_group},
          {"columnGroup", maps.column_group},
          {"range", range.json()},
          {"largestDifference", number(largest)},
          {"reference", cells_of(wanted, range, count)},
          {"candidate", cells_of(got, range, count)},
          {"difference", cells_of(differences, {-largest, largest}, count)}};
}

}  // namespace

Range range_of(std::span<const double> first, std::span<const double> second) {
  Range all{INFINITY, -INFINITY};
  double lowest_unmasked = INFINITY;
  for (const auto side : {first, second}) {
    for (const double value : side) {
      if (!std::isfinite(value)) continue;
      all = {std::min(all.low, value), std::max(all.high, value)};
      if (value >= kMaskedBelow) lowest_unmasked = std::min(lowest_unmasked, value);
    }
  }
  if (all.low > all.high) return {};
  const double unmasked_width = all.high - lowest_unmasked;
  if (unmasked_width > 0 && all.high - all.low > kMaskStretch * unmasked_width) all.low = lowest_unmasked;
  return all;
}

Json plots_of(const Array& reference, const Array& candidate, int64_t map_side) {
  const Array wide_reference = to_doubles(reference), wide_candidate = to_doubles(candidate);
  const Values wanted = doubles(wide_reference), got = doubles(wide_candidate);
  std::vector<double> errors(wanted.size());
  std::ranges::transform(wanted, got, errors.begin(), error_of);

  // A complex tensor gains a last dimension of 2, and a scalar one of 1.
  const Shape shape = wide_reference.shape.empty() ? Shape{1} : wide_reference.shape;
  const Geometry layout = Geometry::contiguous(DType::kFloat64, shape);
  const auto largest = std::ranges::max_element(errors);
  const Shape worst = index_of(largest - errors.begin(), shape);
  Json profiles = Json::array();
  for (size_t dim = 0; dim < worst.size(); ++dim) {
    if (shape[dim] > 1 && *largest > 0) profiles.push_back(profile_of(errors, layout, dim, worst[dim]));
  }
  const Range range = range_of(wanted, got);
  const Json values{{"range", range.json()},
                    {"reference", bin_counts(wanted, range)},
                    {"candidate", bin_counts(got, range)}};
  return {{"values", values},
          {"errors", error_histogram(errors)},
          {"profiles", profiles},
          {"maps", heat_maps(choose_plane(shape, worst, map_side), layout, wanted, got, errors)}};
}

}  // namespace layerdiff
