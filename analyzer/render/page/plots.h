// Two tensors boiled down to what a page can draw.
#pragma once

#include <optional>

#include "analyzer/render/page/scale.h"
#include "analyzer/tensor/array.h"

namespace layerdiff {

// Equal bins over the range. Values beyond it, as in an attention mask, count in the bins at its ends.
struct ValueHistogram {
  Range range;
  std::vector<int64_t> reference, candidate;
};

// counts[i] is of the absolute differences from 2^(first_exponent + i) to twice that.
struct ErrorHistogram {
  int first_exponent = 0;
  std::vector<int64_t> counts;
  int64_t equal = 0;
};

// The error along one dimension, in groups of consecutive indices.
struct Profile {
  size_t dim = 0;
  int64_t size = 0;
  int64_t group = 1;
  int64_t worst = 0;  // the index of the worst element
  std::vector<double> max_abs, rms;
  std::vector<int64_t> non_finite;  // on one side only
};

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
  Range values;
  double largest_difference = 0;
  std::vector<uint8_t> reference, candidate, difference;
};

struct Plots {
  Shape shape;  // a complex tensor gains a last dimension of 2, and a scalar one of 1
  ValueHistogram values;
  ErrorHistogram errors;
  std::vector<Profile> profiles;
  HeatMaps maps;
};

// The arrays are comparable and not empty. The heat maps have at most `map_side` cells a side.
Plots plots_of(const Array& reference, const Array& candidate, int64_t map_side);

}  // namespace layerdiff
