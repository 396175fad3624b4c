// A model's input as the image that it is.
#pragma once

#include <optional>

#include "analyzer/render/page/scale.h"
#include "analyzer/tensor/array.h"

namespace layerdiff {

struct Picture {
  Shape shape;  // of the tensor
  int64_t width = 0, height = 0;
  Range range;  // the values that black and white stand for, in all channels alike
  std::vector<std::string> dimension_names;
  std::vector<uint8_t> pixels;  // red, green and blue, by rows
};

// Empty unless the shape is an image's or a batch of them, with 1 or 3 channels, first or last. Of a batch it
// takes this item, if there is one. Scaled down to at most `side` pixels a side.
std::optional<Picture> picture_of(const Array& array, int64_t item, int64_t side);

}  // namespace layerdiff
