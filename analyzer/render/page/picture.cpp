// A model's input as the image that it is.
#include <algorithm>
#include <cmath>

#include "analyzer/render/page/page_data.h"

namespace layerdiff {
namespace {

constexpr int64_t kSmallestSide = 8;
constexpr int64_t kColours = 3;

enum class Layout : uint8_t { kNoImage, kPlanar, kInterleaved };

Layout layout_of(const Array& array) {
  const size_t rank = array.shape.size();
  if ((rank != 3 && rank != 4) || is_complex(array.dtype) || numel(array) == 0) return Layout::kNoImage;
  const auto last = std::span(array.shape).last(3);
  // Without a batch dimension, a leading 1 is more likely the batch of a sequence than a grey channel.
  const auto is_channels = [&](int64_t size) { return size == kColours || (size == 1 && rank == 4); };
  if (is_channels(last[0]) && std::min(last[1], last[2]) >= kSmallestSide) return Layout::kPlanar;
  if (is_channels(last[2]) && std::min(last[0], last[1]) >= kSmallestSide) return Layout::kInterleaved;
  return Layout::kNoImage;
}

}  // namespace

Names picture_dimensions(const Array& array) {
  const Layout layout = layout_of(array);
  if (layout == Layout::kNoImage) return {};
  Names names{"row", "column"};
  names.insert(layout == Layout::kPlanar ? names.begin() : names.end(), "channel");
  if (array.shape.size() == 4) names.insert(names.begin(), "batch");
  return names;
}

Json picture_of(const Array& array, int64_t item, int64_t side) {
  const Layout layout = layout_of(array);
  if (layout == Layout::kNoImage) return nullptr;
  const bool is_batch = array.shape.size() == 4;
  const Array one = is_batch ? Slice(std::to_string(item < array.shape[0] ? item : 0)).of(array) : array;
  const Array image =
      to_doubles(layout == Layout::kPlanar ? permuted(one, std::vector<size_t>{1, 2, 0}) : one);
  const auto values = doubles(image);
  const int64_t height = image.shape[0], width = image.shape[1], channels = image.shape[2];
  const int64_t group = divided_up(std::max(height, width), side);
  const int64_t columns = divided_up(width, group), rows = divided_up(height, group);
  const Range range = range_of(values, {});  // that black and white stand for, in all channels alike

  std::vector<double> sums(columns * rows * kColours), counts(sums.size());
  for (int64_t pixel = 0; pixel < height * width; ++pixel) {
    const int64_t target = (pixel / width / group * columns + pixel % width / group) * kColours;
    for (int64_t colour = 0; colour < kColours; ++colour) {
      const double value = values[pixel * channels + colour % channels];
      sums[target + colour] += std::isfinite(value) ? share_of(value, range) : 0;
      ++counts[target + colour];
    }
  }
  std::vector<uint8_t> pixels(sums.size());  // red, green and blue, by rows
  std::ranges::transform(sums, counts, pixels.begin(), [](double sum, double count) {
    return static_cast<uint8_t>(std::lround(UINT8_MAX * sum / count));
  });
  return {{"shape", array.shape},
          {"width", columns},
          {"height", rows},
          {"range", range.json()},
          {"pixels", base64(pixels)}};
}

}  // namespace layerdiff
