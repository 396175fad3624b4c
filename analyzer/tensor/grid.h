// The values that quantisation leaves a tensor, as data.
#pragma once

#include <cmath>

#include "analyzer/tensor/array.h"

namespace layerdiff {

// A tensor as a matrix, cut into blocks of which each has levels of its own.
struct Blocks {
  int64_t rows = 1, columns = 1, height = 1, width = 1;

  static Blocks whole(int64_t elements) { return {1, elements, 1, std::max<int64_t>(elements, 1)}; }
  static Blocks along(const Shape& shape, size_t axis);

  int64_t across() const { return (columns + width - 1) / width; }
  int64_t count() const { return (rows + height - 1) / height * across(); }
  // Gives each element's position.
  void for_each_in(int64_t block, const auto& visit) const {
    const int64_t top = block / across() * height, left = block % across() * width;
    for (int64_t row = top; row < std::min(rows, top + height); ++row) {
      for (int64_t column = left; column < std::min(columns, left + width); ++column)
        visit(row * columns + column);
    }
  }
};

struct Grid {
  struct Levels {
    double step = 0;  // for small floats, the least
    double low = -INFINITY, high = INFINITY;
  };

  Blocks blocks;
  std::vector<Levels> levels;  // of each block
  int mantissa_bits = 0;       // of small floats, whose step grows with the value; 0 for even steps
  bool is_inferred = false;    // from values, so the true range may be wider and a true step finer

  // From scales and zero points, of which there are as many as blocks, or one for all. Empty otherwise.
  static std::optional<Grid> affine(const Blocks& blocks, std::span<const double> scales,
                                    std::span<const double> zero_points, double lowest, double highest);

  double step_at(int64_t block, double value) const {
    return mantissa_bits == 0 ? levels[block].step
                              : std::max(levels[block].step, std::abs(value) / (1 << mantissa_bits));
  }
};

// What is rounded, when, and how.
struct Scheme {
  enum Time : uint8_t { kWeights, kActivations, kDynamic } what = kWeights;
  int bits = 0;  // 0 if unknown
  bool is_float = false;
  enum Extent : uint8_t { kTensor, kChannel, kGroup } extent = kTensor;  // of one scale
  int64_t group = 0;
  std::string type;  // where the runtime has a name for all that

  auto operator<=>(const Scheme&) const = default;
};

Scheme scheme_of(const Grid& grid, Scheme::Time what);
bool is_same_grid(const Grid& a, const Grid& b);

// The coarsest of even steps, and of small floats, on which a matrix lies but for `epsilon`.
std::vector<Grid> infer_grids(const Array& matrix, double epsilon);
// Whether a few values could be part of one block.
bool may_lie_on_grid(const Array& values, double epsilon);

// Sums of squares, for values that are put on a grid. Masked and non-finite ones do not count.
struct GridError {
  double clipping = 0, rounding = 0;
  double smallest = 0, largest = 0;  // with zero
  double steps_spanned = 0;          // in the block that spans most

  double ratio() const { return clipping > 0 ? std::sqrt(clipping / rounding) : 0; }
};
GridError error_on(const Grid& grid, const Array& values);

// Whether each of `rounded` is the nearest level, if scales and offsets were then stored with this epsilon.
bool is_rounding(const Grid& grid, const Array& exact, const Array& rounded, double epsilon);

// Where it is not: the levels are those of exact * factor + offset, with both fitted to each of some blocks.
struct GridMisfit {
  bool in_other_blocks = false;  // than the grid's
  bool is_offset = false;        // explains more than the factor does
  double figure = 0;             // in the worst block: the factor, or the offset in steps
  double residual = 0;           // in steps
};
std::optional<GridMisfit> misfit_of(const Grid& grid, const Array& exact, const Array& rounded);

double correlation(std::span<const double> a, std::span<const double> b);

}  // namespace layerdiff
