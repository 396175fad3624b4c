// A picture that is padded to the model's size, in another colour, place or size.
#include <algorithm>

#include "analyzer/explain/input.h"

namespace layerdiff {
namespace {

using Frame = mistake::Letterbox::Frame;

// As [planes, height, width].
std::optional<Array> as_planes(const Array& input) {
  const Shape shape = squeezed(input.shape);
  if (shape.size() < 2) return std::nullopt;
  const bool has_channels_last = shape.size() > 2 && shape.back() <= kMaxChannels;
  const int64_t channels = has_channels_last ? shape.back() : 1;
  const int64_t height = shape.end()[has_channels_last ? -3 : -2],
                width = shape.end()[has_channels_last ? -2 : -1];
  if (std::min(height, width) < kBorderParts) return std::nullopt;
  const int64_t planes = numel(input) / height / width;
  return reshaped(permuted(reshaped(input, {planes / channels, height, width, channels}),
                           std::array<size_t, 4>{0, 3, 1, 2}),
                  {planes, height, width});
}

// The picture is the box around all that has not the colour of this corner.
Frame frame_from(const Array& planes, int64_t corner) {
  const int64_t height = planes.shape[1], width = planes.shape[2];
  Frame frame{{height, width}};
  Shape low = frame.size, high{-1, -1};
  for (int64_t plane = 0; plane < planes.shape[0]; ++plane) {
    const auto pixels = doubles(planes).subspan(plane * height * width, height * width);
    frame.colour.push_back(pixels[corner]);
    for (int64_t at = 0; at < height * width; ++at) {
      if (pixels[at] == pixels[corner]) continue;
      low = {std::min(low[0], at / width), std::min(low[1], at % width)};
      high = {std::max(high[0], at / width), std::max(high[1], at % width)};
    }
  }
  frame.start = low;
  frame.picture = {std::max<int64_t>(high[0] + 1 - low[0], 0), std::max<int64_t>(high[1] + 1 - low[1], 0)};
  if (frame.picture == frame.size) frame.colour.clear();
  return frame;
}

Frame frame_of(const Array& planes) {
  const Frame first = frame_from(planes, 0), last = frame_from(planes, planes.shape[1] * planes.shape[2] - 1);
  return numel(first.picture) <= numel(last.picture) ? first : last;
}

Array picture_in(const Array& planes, const Frame& frame) {
  const Geometry whole = Geometry::contiguous(planes.dtype, planes.shape);
  return project(planes, whole,
                 {planes.dtype,
                  {planes.shape[0], frame.picture[0], frame.picture[1]},
                  whole.strides,
                  frame.start[0] * frame.size[1] + frame.start[1]});
}

}  // namespace

std::optional<Explanation> other_letterbox(FaultyInput& input) {
  const auto wanted = as_planes(input.wanted), got = as_planes(input.got);
  if (input.is_integer || !wanted || !got || wanted->shape[0] != got->shape[0]) return std::nullopt;
  mistake::Letterbox box{frame_of(*wanted), frame_of(*got)};
  auto& [meant, made] = box;
  if ((meant.colour.empty() && made.colour.empty()) || numel(meant.picture) == 0 || numel(made.picture) == 0)
    return std::nullopt;
  const auto is_near = [&](double a, double b) {
    return std::abs(a - b) <= kElementMargin * input.allowed * std::max(1.0, std::abs(a));
  };
  if (std::ranges::equal(meant.colour, made.colour, is_near)) made.colour = meant.colour;
  // Both frames are plain, so with equal pictures either input is the other in its own frame.
  const Proof proof{Proof::kReproduced, meant.picture == made.picture
                                            ? deviation(picture_in(*wanted, meant), picture_in(*got, made))
                                            : INFINITY};
  const bool is_proved = proof.residual <= input.allowed;
  if (meant == made) return std::nullopt;
  return Explanation{meant.size == made.size ? Cause::kInputValues : Cause::kInputShape, box,
                     is_proved ? std::optional(proof) : std::nullopt};
}

}  // namespace layerdiff
