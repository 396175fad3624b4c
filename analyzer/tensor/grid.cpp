#include "analyzer/tensor/grid.h"

#include <bit>
#include <utility>

#include "analyzer/tensor/relation.h"

namespace layerdiff {
namespace {

constexpr int kFloat8Mantissa = 3;  // the wider of the two; e5m2 has one bit less

std::optional<Grid::Levels> even_levels(std::span<const double> values, double epsilon) {
  const auto [low, high] = std::ranges::minmax(values);
  if (low == high) return Grid::Levels{0, low, high};
  const double tolerance = 2 * kGridEpsilons * epsilon * std::max(-low, high);
  for (int count = 1; count <= kMostSteps; ++count) {
    const double per_value = count / (high - low), off = tolerance * per_value, origin = low;
    if (!(off <= kLargestOffGrid)) break;
    const auto is_level = [&](double value) {
      const double level = (value - origin) * per_value;
      return std::abs(level - std::nearbyint(level)) <= off;
    };
    if (std::ranges::all_of(values, is_level)) return Grid::Levels{1 / per_value, low, high};
  }
  return std::nullopt;
}

// Whatever the scale, the largest value is one of a few multiples of a power of two.
std::optional<Grid::Levels> float_levels(std::span<const double> values, int mantissa_bits, double epsilon) {
  const auto [low, high] = std::ranges::minmax(values);
  double least = std::max(-low, high);
  for (const double value : values) least = value != 0 ? std::min(least, std::abs(value)) : least;
  const int count = 1 << mantissa_bits;
  for (int multiple = count; multiple < 2 * count; ++multiple) {
    const double scale = std::max(-low, high) / multiple;
    const auto is_level = [&](double value) {
      int exponent = 0;
      const double level = value == 0 ? 0 : 2 * count * std::frexp(value / scale, &exponent);
      return std::abs(level - std::nearbyint(level)) <= 2 * count * kGridEpsilons * epsilon;
    };
    if (std::ranges::all_of(values, is_level)) return Grid::Levels{least, low, high};
  }
  return std::nullopt;
}

std::optional<Grid::Levels> levels_of(std::span<const double> values, int mantissa_bits, double epsilon) {
  return mantissa_bits == 0 ? even_levels(values, epsilon) : float_levels(values, mantissa_bits, epsilon);
}

// Coarsest first.
std::vector<Blocks> layouts_of(int64_t rows, int64_t columns) {
  std::vector<Blocks> all{
      Blocks::whole(rows * columns), {rows, columns, 1, columns}, {rows, columns, rows, 1}};
  for (int64_t group = kLargestGroup; group >= kFewestInBlock; group /= 2) {
    if (group < columns && group < rows) all.push_back({rows, columns, group, group});
    if (group < columns) all.push_back({rows, columns, 1, group});
    if (group < rows) all.push_back({rows, columns, group, 1});
    if (columns % group != 0) all.push_back({1, rows * columns, 1, group});
  }
  std::erase_if(all, [](const Blocks& it) { return it.height * it.width < kFewestInBlock; });
  return all;
}

std::optional<Grid> grid_in(const Blocks& blocks, std::span<const double> values, int mantissa_bits,
                            double epsilon) {
  Grid grid{blocks, {}, mantissa_bits, true};
  std::vector<double> some;
  double widest = 0;
  for (int64_t block = 0; block < blocks.count(); ++block) {
    some.clear();
    if (blocks.count() > 1) blocks.for_each_in(block, [&](int64_t at) { some.push_back(values[at]); });
    const auto levels = levels_of(blocks.count() > 1 ? some : values, mantissa_bits, epsilon);
    if (!levels) return std::nullopt;
    widest = std::max(widest, grid.levels.emplace_back(*levels).step);
  }
  // A constant block shows no step.
  for (Grid::Levels& levels : grid.levels) levels.step = levels.step > 0 ? levels.step : widest;
  return widest > 0 ? std::optional(grid) : std::nullopt;
}

// In steps squared: of the levels against the exact values as they are, and against a line in each block.
struct Misfits {
  double count = 0, plain = 0, fitted = 0, fitted_count = 0;
  GridMisfit worst;
};

Misfits misfits_in(const Blocks& blocks, std::span<const double> steps, std::span<const double> exact,
                   std::span<const double> rounded) {
  Misfits all;
  double worst = -1;
  for (int64_t block = 0; block < blocks.count(); ++block) {
    LineFit fit;
    double plain = 0, step = 0, offset = 0, squares = 0;
    blocks.for_each_in(block, [&](int64_t at) {
      if (steps[at] == 0) return;
      step = steps[at];
      const double error = (rounded[at] - exact[at]) / step;
      fit.add(exact[at], rounded[at] / step);
      plain += error * error;
      offset += error;
      squares += exact[at] * exact[at];
    });
    const auto count = static_cast<double>(fit.count());
    all.count += count;
    all.plain += plain;
    all.fitted += fit.unexplained_squares();
    all.fitted_count += std::max(0.0, count - 2);
    if (count <= 2 || plain / count <= worst) continue;
    worst = plain / count;
    const double factor = fit.factor() * step;
    all.worst.is_offset = offset * offset / count > std::pow((factor - 1) / step, 2) * squares;
    all.worst.figure = all.worst.is_offset ? offset / count : factor;
  }
  return all;
}

}  // namespace

Blocks Blocks::along(const Shape& shape, size_t axis) {
  const int64_t outer = numel(Shape(shape.begin(), shape.begin() + static_cast<ptrdiff_t>(axis)));
  const int64_t inner = numel(Shape(shape.begin() + static_cast<ptrdiff_t>(axis) + 1, shape.end()));
  if (numel(shape) == 0) return whole(0);
  return axis == 0 ? Blocks{shape[0], inner, 1, inner} : Blocks{outer, shape[axis] * inner, outer, inner};
}

std::optional<Grid> Grid::affine(const Blocks& blocks, std::span<const double> scales,
                                 std::span<const double> zero_points, double lowest, double highest) {
  if (std::ssize(scales) != blocks.count() ||
      (zero_points.size() != 1 && zero_points.size() != scales.size()) || !(lowest < highest))
    return std::nullopt;
  Grid grid{blocks};
  for (const double scale : scales) {
    const double zero_point = zero_points[grid.levels.size() % zero_points.size()];
    if (!(scale > 0 && std::isfinite(scale * zero_point))) return std::nullopt;
    grid.levels.push_back({scale, (lowest - zero_point) * scale, (highest - zero_point) * scale});
  }
  return grid.levels.empty() ? std::nullopt : std::optional(grid);
}

Scheme scheme_of(const Grid& grid, Scheme::Time what) {
  Scheme scheme{what, 8, grid.mantissa_bits > 0};
  double steps = 1;
  for (const Grid::Levels& levels : grid.levels)
    steps = std::max(steps, (levels.high - levels.low) / levels.step);
  if (!scheme.is_float)
    scheme.bits =
        steps < 0x1p32 ? static_cast<int>(std::bit_width(static_cast<uint64_t>(std::llround(steps)))) : 0;
  const Blocks& blocks = grid.blocks;
  if (blocks.count() == 1) return scheme;
  const bool is_channel = blocks.width == blocks.columns || (blocks.height == blocks.rows && blocks.rows > 1);
  scheme.extent = is_channel ? Scheme::kChannel : Scheme::kGroup;
  scheme.group = is_channel ? 0 : blocks.height * blocks.width;
  return scheme;
}

bool is_same_grid(const Grid& a, const Grid& b) {
  return std::ranges::equal(a.levels, b.levels, [](const Grid::Levels& one, const Grid::Levels& other) {
    return std::abs(one.step - other.step) <= kSameScale * one.step &&
           (one.low == other.low || std::abs(one.low - other.low) <= one.step / 2);
  });
}

std::vector<Grid> infer_grids(const Array& matrix, double epsilon) {
  const Array numbers = to_doubles(matrix);
  std::vector<Grid> grids;
  if (numbers.shape.empty() || numel(numbers) == 0 ||
      !std::ranges::all_of(doubles(numbers), [](double value) { return std::isfinite(value); }))
    return grids;
  const std::vector<Blocks> layouts = layouts_of(numbers.shape[0], numel(numbers) / numbers.shape[0]);
  for (const int mantissa_bits : {0, kFloat8Mantissa - 1, kFloat8Mantissa}) {
    // Whole numbers are exact in a narrow dtype too.
    for (const double allowed : {kFloat32Epsilon, epsilon}) {
      std::optional<Grid> grid;
      for (auto blocks = layouts.begin(); blocks != layouts.end() && !grid; ++blocks)
        grid = grid_in(*blocks, doubles(numbers), mantissa_bits, allowed);
      if (grid) grids.push_back(std::move(*grid));
      if (grid || epsilon <= kFloat32Epsilon) break;
    }
    // Few even levels are small floats too, and narrower floats are wider ones.
    if (!grids.empty() &&
        (mantissa_bits > 0 || scheme_of(grids[0], Scheme::kWeights).bits <= kFloat8Mantissa + 1))
      break;
  }
  return grids;
}

bool may_lie_on_grid(const Array& values, double epsilon) {
  const Array numbers = to_doubles(values);
  return numel(numbers) > 0 &&
         (even_levels(doubles(numbers), kFloat32Epsilon) || even_levels(doubles(numbers), epsilon) ||
          float_levels(doubles(numbers), kFloat8Mantissa, epsilon));
}

GridError error_on(const Grid& grid, const Array& values) {
  const Array numbers = to_doubles(values);
  const auto all = doubles(numbers);
  GridError error;
  for (int64_t block = 0; block < grid.blocks.count(); ++block) {
    const Grid::Levels& levels = grid.levels[block];
    double smallest = 0, largest = 0;
    grid.blocks.for_each_in(block, [&](int64_t at) {
      const double value = all[at], kept = std::clamp(value, levels.low, levels.high);
      if (!std::isfinite(value) || value < kMaskedBelow) return;
      error.clipping += (value - kept) * (value - kept);
      error.rounding += kRoundingVariance * grid.step_at(block, kept) * grid.step_at(block, kept);
      smallest = std::min(smallest, value), largest = std::max(largest, value);
    });
    error.smallest = std::min(error.smallest, smallest), error.largest = std::max(error.largest, largest);
    error.steps_spanned = std::max(error.steps_spanned, (largest - smallest) / levels.step);
  }
  return error;
}

bool is_rounding(const Grid& grid, const Array& exact, const Array& rounded, double epsilon) {
  const auto wanted = doubles(exact), got = doubles(rounded);
  const double allowed = 0.5 + kRoundingSlack;
  bool holds = true;
  for (int64_t block = 0; block < grid.blocks.count() && holds; ++block) {
    const Grid::Levels& levels = grid.levels[block];
    // The ends of a block with few levels in use are no sign of where it clips.
    const bool may_clip = !grid.is_inferred || levels.high - levels.low > 2 * levels.step;
    const double stored = epsilon * (std::abs(levels.low) + levels.high - levels.low) / 2;
    grid.blocks.for_each_in(block, [&](int64_t at) {
      const double kept = may_clip ? std::clamp(wanted[at], levels.low, levels.high) : wanted[at];
      holds &= std::abs(kept - got[at]) <= allowed * grid.step_at(block, got[at]) + stored;
    });
  }
  return holds;
}

std::optional<GridMisfit> misfit_of(const Grid& grid, const Array& exact, const Array& rounded) {
  const auto got = doubles(rounded);
  // Small floats are measured in their typical step. What may have been clipped is left out.
  std::vector<double> steps(got.size());
  for (int64_t block = 0; block < grid.blocks.count(); ++block) {
    const Grid::Levels& levels = grid.levels[block];
    double squares = 0, count = 0;
    grid.blocks.for_each_in(block, [&](int64_t at) {
      squares += std::pow(grid.step_at(block, got[at]), 2);
      ++count;
    });
    const double step = std::sqrt(squares / count);
    grid.blocks.for_each_in(block, [&](int64_t at) {
      steps[at] =
          got[at] - levels.low > levels.step / 2 && levels.high - got[at] > levels.step / 2 ? step : 0;
    });
  }
  const int64_t rows = rounded.shape[0], columns = numel(rounded) / rows;
  bool in_other_blocks = false;
  for (const Blocks& blocks :
       {grid.blocks, Blocks{rows, columns, 1, columns}, Blocks{rows, columns, rows, 1}}) {
    Misfits it = misfits_in(blocks, steps, doubles(exact), got);
    const double before = it.plain / it.count, after = it.fitted / it.fitted_count;
    it.worst.in_other_blocks = std::exchange(in_other_blocks, true);
    it.worst.residual = std::sqrt(after);
    if (2 * it.fitted_count > static_cast<double>(got.size()) &&
        (it.worst.is_offset || it.worst.figure > 0) && after <= 2 * kRoundingVariance && before > after &&
        after - kRoundingVariance <= kLeftByFit * (before - kRoundingVariance) &&
        it.plain - it.fitted > (2 * (it.count - it.fitted_count) + kFewestInBlock) * after)
      return it.worst;
  }
  return std::nullopt;
}

double correlation(std::span<const double> a, std::span<const double> b) {
  LineFit fit;
  for (size_t i = 0; i < std::min(a.size(), b.size()); ++i) fit.add(a[i], b[i]);
  const double total = fit.total_squares();
  return total > 0 ? std::copysign(std::sqrt(1 - fit.unexplained_squares() / total), fit.factor()) : 0;
}

}  // namespace layerdiff
