#include "analyzer/tensor/digest.h"

#include <cmath>
#include <numeric>
#include <ranges>

#include "analyzer/tensor/overlap.h"
#include "analyzer/tensor/sums.h"

namespace layerdiff {
namespace {

// These and the mixing below are part of the sketch format.
constexpr size_t kProjections = 16;
constexpr uint64_t kSeed = 0x6c61796572646966;

// SplitMix64.
uint64_t draw_for(uint64_t position) {
  uint64_t bits = kSeed + position * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

struct Projected {
  std::vector<double> sums = std::vector<double>(kProjections);
  int64_t nan = 0, inf = 0, masked = 0;
};

// Each number goes into one sum, with either sign. So the sums of a difference have its length on average,
// and exactly if it is in one element.
Projected projected(const Array& values) {
  Projected result;
  std::array<double, 1024> block{};
  const Numbers numbers{values.dtype, values.data.get()};
  for (int64_t first = 0, total = real_count(values); first < total; first += std::ssize(block)) {
    const int64_t count = std::min(std::ssize(block), total - first);
    read_doubles(values.dtype, numbers.from(first).data, count, block.data());
    for (int64_t i = 0; i < count; ++i) {
      const double value = block[i];
      if (!std::isfinite(value)) {
        ++(std::isnan(value) ? result.nan : result.inf);
        continue;
      }
      result.masked += int64_t{value < kMaskedBelow};
      const uint64_t bits = draw_for(first + i);
      result.sums[bits % kProjections] +=
          std::bit_cast<double>(std::bit_cast<uint64_t>(value) ^ (bits >> 63 << 63));
    }
  }
  return result;
}

}  // namespace

Digest digest_of(const TensorStore& store, const Tensor& tensor) {
  const Array values = read_array(store, tensor);
  const Moments all = moments(values);
  Projected found = projected(values);
  if (found.nan + found.inf + found.masked > 0) found.sums.clear();
  return {tensor, content_hash(bytes_of(values)), all.sum, all.magnitude, all.squares, std::move(found.sums)};
}

std::vector<Line> profile_rows(const Array& values, int64_t count) {
  std::vector<double> weights(numel(values) / count);
  for (size_t i = 0; i < weights.size(); ++i)
    weights[i] = static_cast<double>(static_cast<int64_t>(draw_for(i))) * 0x1p-63;
  std::vector<Line> lines;
  for (auto rest = doubles(values); !rest.empty(); rest = rest.subspan(weights.size())) {
    const auto row = rest.first(weights.size());
    const double length = std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0)),
                 along = std::inner_product(row.begin(), row.end(), weights.begin(), 0.0);
    lines.push_back({length > 0 && std::isfinite(length) ? static_cast<float>(along / length) : 0,
                     static_cast<float>(length)});
  }
  return lines;
}

const Digest* find_digest(const TensorStore& store, const Tensor& tensor) {
  const auto [first, last] = store.trace().digests.equal_range(tensor.snapshot);
  for (const Digest& digest : std::ranges::subrange(first, last) | std::views::values) {
    const Geometry &whole = digest.tensor.geometry, &view = tensor.geometry;
    if (digest.tensor == tensor ||
        (whole.dtype == view.dtype && whole.numel() == view.numel() && covers(whole, view) &&
         covers(view, whole) && digest.tensor.conjugated == tensor.conjugated &&
         digest.tensor.negated == tensor.negated))
      return &digest;
  }
  return nullptr;
}

std::optional<Metrics> estimate(const Digest& digest, const Geometry& view, const Array& values) {
  if (digest.projections.size() != kProjections || !comparable({view.dtype, view.shape}, values))
    return std::nullopt;
  const Array ordered = project(values, view, digest.tensor.geometry);
  if (ordered.dtype == view.dtype && content_hash(bytes_of(ordered)) == digest.elements)
    return Metrics{.identical = true, .worst = {{}, NAN, NAN}};
  const Projected got = projected(ordered);
  double squares = 0;
  for (size_t i = 0; i < kProjections; ++i) squares += std::pow(got.sums[i] - digest.projections[i], 2);
  const double own = moments(ordered).squares, lengths = std::sqrt(own * digest.squares);
  Metrics metrics{
      .is_estimate = true,
      .max_abs = std::sqrt(squares / static_cast<double>(real_count(ordered))),
      .rel_l2 = digest.squares > 0 ? std::sqrt(squares / digest.squares) : double(squares > 0),
      .cosine = lengths > 0 ? std::clamp((own + digest.squares - squares) / (2 * lengths), -1.0, 1.0) : 0,
      .worst = {{}, NAN, NAN},
      .tally = {
          .candidate_nan = got.nan, .candidate_inf = got.inf, .non_finite_mismatches = got.nan + got.inf}};
  // Integers of one dtype have no rounding.
  const bool must_be_equal = !is_inexact(view.dtype) && ordered.dtype == view.dtype;
  metrics.deviation = got.nan + got.inf > 0 ? INFINITY : std::max(metrics.rel_l2, double(must_be_equal));
  return metrics;
}

}  // namespace layerdiff
