// Normalisation follows the mistake, so each channel is allowed a factor and an offset of its own.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "analyzer/explain/input.h"
#include "analyzer/tensor/relation.h"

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
  double residual = 0;
};

// `source` gives, for each of the candidate's elements, the position of the reference's that it came from.
std::optional<Fit> fit(const Array& wanted, const Array& got, std::span<const double> source, Channels theirs,
                       Channels mine, double allowed) {
  Fit result;
  for (int64_t i = 0; i < numel(got); ++i) {
    const auto from = static_cast<int64_t>(source[i]);
    result.lines[{mine.of(i), theirs.of(from)}].add(doubles(wanted)[from], doubles(got)[i]);
  }
  double unexplained = 0, total = 0;
  int64_t points = 0;
  for (const auto& [channels, line] : result.lines) {
    unexplained += line.unexplained_squares();
    total += line.total_squares();
    points += line.count();
  }
  result.residual = std::sqrt(unexplained / total);
  const bool is_determined = points >= kFewestPoints * std::ssize(result.lines) && total > 0;
  return is_determined && result.residual <= kFitMargin * allowed ? std::optional(result) : std::nullopt;
}

Array positions(const Shape& shape) {
  Array array = make_array(DType::kFloat64, shape);
  std::iota(doubles(array).begin(), doubles(array).end(), 0.0);
  return array;
}

std::string describe_scale(const Fit& found, double allowed) {
  std::vector<std::string> factors, offsets;
  for (const auto& [channels, line] : found.lines) {
    if (factors.size() > kMaxChannels) break;
    factors.push_back(fmt::format("{:.4g}", line.factor()));
    offsets.push_back(fmt::format(
        "{:.4g}", std::abs(line.offset()) < allowed * std::abs(line.factor()) ? 0.0 : line.offset()));
  }
  if (found.lines.size() == 1) return fmt::format("times {} plus {}", factors[0], offsets[0]);
  const char* more = found.lines.size() > factors.size() ? ", ..." : "";
  return fmt::format("times ({}{}) plus ({}{}), channel by channel", fmt::join(factors, ", "), more,
                     fmt::join(offsets, ", "), more);
}

std::string proof_of(const Fit& found) {
  return fmt::format("transforming the reference's input in that way reproduces yours (rel {:.0e})",
                     found.residual);
}

std::optional<Explanation> wrong_scale(const Array& wanted, const Array& got, double allowed) {
  for (const Channels channels : channel_choices(wanted.shape)) {
    const auto found = fit(wanted, got, doubles(positions(wanted.shape)), channels, channels, allowed);
    if (!found) continue;
    const bool is_255 = std::abs(found->lines.begin()->second.factor() - 255) < 0.5;
    return Explanation{"input-scale", "your input is the reference's " + describe_scale(*found, allowed),
                       proof_of(*found),
                       is_255 ? "divide by 255 before normalising"
                              : "normalise with the reference's scale, mean and standard deviation"};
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
      if (!found) continue;
      const bool is_bgr = order == std::vector<size_t>{2, 1, 0};
      return Explanation{"input-channel-order",
                         is_bgr ? "channels 0 and 2 of the input are exchanged: BGR for RGB"
                                : fmt::format("your input has the reference's channels in the order {}",
                                              fmt::join(order, ", ")),
                         proof_of(*found),
                         is_bgr ? "convert BGR to RGB before normalising (cv::cvtColor, or flip the channels)"
                                : "put the channels in the reference's order"};
    }
  }
  return std::nullopt;
}

std::optional<Explanation> wrong_input_layout(const Array& wanted, const Array& got, double allowed) {
  const Shape theirs = squeezed(wanted.shape), mine = squeezed(got.shape);
  for (const auto& order : dimension_orders(theirs.size())) {
    // Either the reference's values lie in memory in another order, or yours went through a needless permute.
    std::vector<size_t> inverse(order.size());
    Shape stored, declared;
    for (size_t dim = 0; dim < order.size(); ++dim) {
      inverse[order[dim]] = dim;
      stored.push_back(theirs[order[dim]]);
      if (mine.size() == order.size()) declared.push_back(mine[order[dim]]);
    }
    std::vector<std::pair<Array, std::string>> readings{
        {permuted(positions(theirs), order),
         std::ranges::is_sorted(order)
             ? "give it the shape " + to_string(wanted.shape) + ": width and height are exchanged"
             : fmt::format("reshape it to {}, then permute({})", to_string(stored),
                           fmt::join(inverse, ","))}};
    if (!declared.empty()) {
      readings.emplace_back(
          permuted(positions(declared), inverse),
          fmt::format("permute({}), then reshape it to {}", fmt::join(order, ","), to_string(theirs)));
    }
    for (const auto& [source, repair] : readings) {
      for (const Channels their_channels : channel_choices(theirs)) {
        for (const Channels my_channels : channel_choices(mine)) {
          if (their_channels.count != my_channels.count || my_channels.count > kMaxChannels) continue;
          const auto found = fit(wanted, got, doubles(source), their_channels, my_channels, allowed);
          if (!found) continue;
          return Explanation{"input-layout",
                             fmt::format("your {} input holds the reference's {} in another layout",
                                         to_string(got.shape), to_string(wanted.shape)),
                             proof_of(*found), "before normalising, " + repair};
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
  if (!input.suspect.trial.link.misshapen) {
    if (auto explanation = wrong_scale(wanted, got, input.allowed)) return explanation;
    if (auto explanation = wrong_channel_order(wanted, got, input.allowed)) return explanation;
  }
  return wrong_input_layout(wanted, got, input.allowed);
}

}  // namespace layerdiff
