// Normalisation follows the mistake, so each channel is allowed a factor and an offset of its own.
#include <numeric>

#include "analyzer/explain/input.h"

namespace layerdiff {
namespace {

struct Channels {
  int64_t count = 1;
  int64_t stride = 1;
  int64_t of(int64_t position) const { return position / stride % count; }
};

// Each short dimension may be the channels, and so may a feature dimension; first comes "none".
std::vector<Channels> channel_choices(const Shape& shape) {
  std::vector<Channels> choices{{}};
  const Shape strides = Geometry::contiguous(DType::kFloat64, shape).strides;
  for (size_t dim = shape.size(); dim-- > 0;) {
    if (shape[dim] > 1 && shape[dim] <= kMaxChannels) choices.push_back({shape[dim], strides[dim]});
  }
  if (shape.size() > 1 && shape.back() > kMaxChannels) choices.push_back({shape.back(), 1});
  return choices;
}

struct Fit {
  std::map<std::pair<int64_t, int64_t>, LineFit> lines;  // by the candidate's channel and the reference's
  Proof proof{Proof::kReproduced};
};

// `source` gives, for each of the candidate's elements, the position of the reference's that it came from.
std::optional<Fit> fit(const Array& wanted, const Array& got, std::span<const double> source, Channels from,
                       Channels to, double allowed) {
  Fit result;
  for (int64_t i = 0; i < numel(got); ++i) {
    const auto position = static_cast<int64_t>(source[i]);
    result.lines[{to.of(i), from.of(position)}].add(doubles(wanted)[position], doubles(got)[i]);
  }
  double unexplained = 0, total = 0;
  int64_t points = 0;
  for (const auto& [channels, line] : result.lines) {
    unexplained += line.unexplained_squares();
    total += line.total_squares();
    points += line.count();
  }
  result.proof.residual = std::sqrt(unexplained / total);
  const bool is_determined = points >= kFewestPoints * std::ssize(result.lines) && total > 0;
  return is_determined && result.proof.residual <= kFitMargin * allowed ? std::optional(result)
                                                                        : std::nullopt;
}

Array positions(const Shape& shape) {
  Array array = make_array(DType::kFloat64, shape);
  std::iota(doubles(array).begin(), doubles(array).end(), 0.0);
  return array;
}

std::optional<Explanation> wrong_scale(const Array& wanted, const Array& got, double allowed) {
  for (const Channels channels : channel_choices(wanted.shape)) {
    const auto found = fit(wanted, got, doubles(positions(wanted.shape)), channels, channels, allowed);
    if (!found) continue;
    mistake::InputScale scale;
    for (const auto& [pair, line] : found->lines) {
      scale.factors.push_back(line.factor());
      scale.offsets.push_back(std::abs(line.offset()) < allowed * std::abs(line.factor()) ? 0.0
                                                                                          : line.offset());
    }
    return Explanation{Cause::kInputScale, scale, found->proof};
  }
  return std::nullopt;
}

std::optional<Explanation> wrong_channel_order(const Array& wanted, const Array& got, double allowed) {
  for (const Channels channels : channel_choices(wanted.shape)) {
    if (channels.count > kMaxChannels) continue;
    for (const auto& order : dimension_orders(channels.count)) {
      const Array source = positions(wanted.shape);
      for (double& position : doubles(source)) {
        const int64_t channel = channels.of(static_cast<int64_t>(position));
        position += static_cast<double>((static_cast<int64_t>(order[channel]) - channel) * channels.stride);
      }
      const auto found = fit(wanted, got, doubles(source), channels, channels, allowed);
      if (found) return Explanation{Cause::kInputChannelOrder, mistake::InputChannels{order}, found->proof};
    }
  }
  return std::nullopt;
}

std::optional<Explanation> wrong_input_layout(const Array& wanted, const Array& got, double allowed) {
  const Shape shape = squeezed(wanted.shape), got_shape = squeezed(got.shape);
  for (const auto& order : dimension_orders(shape.size())) {
    // Either the reference's values lie in memory in another order, or yours went through a needless permute.
    std::vector<size_t> inverse(order.size());
    Shape stored, declared;
    for (size_t dim = 0; dim < order.size(); ++dim) {
      inverse[order[dim]] = dim;
      stored.push_back(shape[order[dim]]);
      if (got_shape.size() == order.size()) declared.push_back(got_shape[order[dim]]);
    }
    std::vector<std::pair<Array, Rearrangement>> readings{
        {permuted(positions(shape), order), {stored, inverse, true}}};
    if (!declared.empty()) readings.push_back({permuted(positions(declared), inverse), {shape, order}});
    for (const auto& [source, repair] : readings) {
      for (const Channels from : channel_choices(shape)) {
        for (const Channels to : channel_choices(got_shape)) {
          if (from.count != to.count || to.count > kMaxChannels) continue;
          const auto found = fit(wanted, got, doubles(source), from, to, allowed);
          if (!found) continue;
          return Explanation{Cause::kInputLayout, mistake::InputLayout{wanted.shape, got.shape, repair},
                             found->proof};
        }
      }
    }
  }
  return std::nullopt;
}

}  // namespace

bool is_transformed_copy(const Array& wanted, const Array& got, double allowed) {
  return numel(wanted) == numel(got) &&
         (wrong_scale(wanted, got, allowed) || wrong_input_layout(wanted, got, allowed));
}

std::optional<Explanation> transformed_input(FaultyInput& input) {
  const Array &wanted = input.wanted, &got = input.got;
  if (numel(wanted) != numel(got) || measure(wanted, got).tally.non_finite_mismatches > 0)
    return std::nullopt;
  if (input.is_integer) {
    // Ids that are all shifted come from another tokenizer, and have not been scaled.
    return deviation_in_any_order(wanted, got) == 0 ? wrong_input_layout(wanted, got, input.allowed)
                                                    : std::nullopt;
  }
  if (!input.suspect.link.misshapen) {
    if (auto explanation = wrong_scale(wanted, got, input.allowed)) return explanation;
    if (auto explanation = wrong_channel_order(wanted, got, input.allowed)) return explanation;
  }
  return wrong_input_layout(wanted, got, input.allowed);
}

}  // namespace layerdiff
