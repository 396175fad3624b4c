#include "analyzer/load/metrics.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

namespace layerdiff {
namespace {

constexpr int64_t kBlock = 2048;
// One element is further off than the average even when both are only rounded.
constexpr double kPeakDiscount = 4;

int64_t real_count(const Array& array) { return numel(array) * (is_complex(array.dtype) ? 2 : 1); }

class BlockReader {
 public:
  explicit BlockReader(const Array& array) : array_(array), width_(info(info(array.dtype).component).size) {}

  std::span<const double> read(int64_t first, int64_t count) {
    read_doubles(array_.dtype, array_.data.get() + first * width_, count, block_.data());
    return std::span(block_).first(count);
  }

 private:
  const Array& array_;
  size_t width_;
  std::array<double, kBlock> block_{};
};

void for_each_pair(const Array& reference, const Array& candidate, const auto& visit) {
  BlockReader left(reference), right(candidate);
  for (int64_t first = 0, total = real_count(reference); first < total; first += kBlock) {
    const int64_t count = std::min(kBlock, total - first);
    const auto a = left.read(first, count), b = right.read(first, count);
    for (int64_t i = 0; i < count; ++i) visit(first + i, a[i], b[i]);
  }
}

void add(Sums& sums, int64_t position, double reference, double candidate) {
  const double difference = std::abs(candidate - reference);
  sums.difference_squared += difference * difference;
  sums.reference_squared += reference * reference;
  sums.candidate_squared += candidate * candidate;
  sums.product += reference * candidate;
  sums.max_reference = std::max(sums.max_reference, std::abs(reference));
  if (difference > sums.max_difference) {
    sums.max_difference = difference;
    sums.worst = position;
  }
}

Sums combined(const Sums& a, const Sums& b) {
  return {a.difference_squared + b.difference_squared,
          a.reference_squared + b.reference_squared,
          a.candidate_squared + b.candidate_squared,
          a.product + b.product,
          std::max(a.max_difference, b.max_difference),
          std::max(a.max_reference, b.max_reference),
          b.max_difference > a.max_difference ? b.worst : a.worst};
}

Tally tally(const Array& reference, const Array& candidate) {
  Tally result;
  Sums ordinary, masked;
  for_each_pair(reference, candidate, [&](int64_t position, double a, double b) {
    const bool is_masked = a < kMaskedBelow && b < kMaskedBelow;
    if (std::isfinite(a) && std::isfinite(b)) [[likely]] {
      if (is_masked) [[unlikely]]
        return add(masked, position, a, b);
      return add(ordinary, position, a, b);
    }
    result.reference_nan += std::isnan(a);
    result.reference_inf += std::isinf(a);
    result.candidate_nan += std::isnan(b);
    result.candidate_inf += std::isinf(b);
    if (is_masked || a == b || (std::isnan(a) && std::isnan(b))) return;
    if (result.non_finite_mismatches++ == 0) result.first_mismatch = position;
  });
  result.unmasked = ordinary;
  result.all = combined(ordinary, masked);
  return result;
}

// Against a reference of all zeros, any difference is total.
double ratio(double error, double size) {
  if (error == 0) return 0;
  return size > 0 && std::isfinite(error) ? error / size : 1;
}

double relative_l2(const Sums& sums) {
  if (std::isinf(sums.reference_squared)) return ratio(sums.max_difference, sums.max_reference);
  return std::sqrt(ratio(sums.difference_squared, sums.reference_squared));
}

double deviation_of(const Sums& sums) {
  return std::max(relative_l2(sums), ratio(sums.max_difference, sums.max_reference) / kPeakDiscount);
}

double element(const Array& array, int64_t position) { return BlockReader(array).read(position, 1)[0]; }

bool same_bits(const Array& a, const Array& b) {
  return a.dtype == b.dtype && std::memcmp(a.data.get(), b.data.get(), bytes_of(a).size()) == 0;
}

}  // namespace

bool comparable(const Array& reference, const Array& candidate) {
  return numel(reference) == numel(candidate) && is_complex(reference.dtype) == is_complex(candidate.dtype);
}

Metrics measure(const Array& reference, const Array& candidate, Engine* device) {
  if (!comparable(reference, candidate)) throw std::logic_error("measure() needs arrays of one size");
  Metrics metrics;
  metrics.identical = numel(reference) == 0 || same_bits(reference, candidate);
  if (numel(reference) == 0) return metrics;
  metrics.tally = device != nullptr ? device->tally(to_doubles(reference), to_doubles(candidate))
                                    : tally(reference, candidate);
  const Tally& sums = metrics.tally;
  metrics.max_abs = sums.all.max_difference;
  metrics.rel_l2 = relative_l2(sums.all);
  if (sums.all.max_difference > 0) {
    const double norms = std::sqrt(sums.all.reference_squared) * std::sqrt(sums.all.candidate_squared);
    metrics.cosine = norms > 0 && std::isfinite(norms) ? std::clamp(sums.all.product / norms, -1.0, 1.0) : 0;
  }
  metrics.deviation = std::max(deviation_of(sums.all), deviation_of(sums.unmasked));
  // Integers have no rounding, and large ones do not survive conversion to double.
  if (!is_inexact(reference.dtype) && !is_inexact(candidate.dtype) &&
      (reference.dtype == candidate.dtype ? !metrics.identical : metrics.max_abs > 0)) {
    metrics.deviation = std::max(metrics.deviation, 1.0);
  }
  if (sums.non_finite_mismatches > 0) metrics.deviation = INFINITY;

  const int64_t worst = sums.non_finite_mismatches > 0 ? sums.first_mismatch : sums.all.worst;
  metrics.worst_index = index_of(worst / (is_complex(reference.dtype) ? 2 : 1), reference.shape);
  metrics.worst_reference = element(reference, worst);
  metrics.worst_candidate = element(candidate, worst);
  return metrics;
}

double deviation(const Array& reference, const Array& candidate) {
  return comparable(reference, candidate) ? measure(reference, candidate).deviation : INFINITY;
}

int64_t count_outside(const Array& reference, const Array& candidate, Tolerance tolerance) {
  int64_t outside = 0;
  for_each_pair(reference, candidate, [&](int64_t, double a, double b) {
    const bool within = std::isfinite(a) && std::abs(b - a) <= tolerance.atol + tolerance.rtol * std::abs(a);
    outside += !(within || a == b || (std::isnan(a) && std::isnan(b)));
  });
  return outside;
}

Moments moments(const Array& array) {
  Moments result;
  BlockReader reader(array);
  for (int64_t first = 0, total = real_count(array); first < total; first += kBlock) {
    for (const double value : reader.read(first, std::min(kBlock, total - first))) {
      if (!std::isfinite(value) || value < kMaskedBelow) continue;
      result.sum += value;
      result.magnitude += std::abs(value);
      result.squares += value * value;
    }
  }
  return result;
}

double distance(const Moments& a, const Moments& b) {
  const double magnitude = std::max(a.magnitude, b.magnitude);
  return std::max({ratio(std::abs(a.sum - b.sum), magnitude),
                   ratio(std::abs(a.magnitude - b.magnitude), magnitude),
                   ratio(std::abs(a.squares - b.squares), std::max(a.squares, b.squares))});
}

}  // namespace layerdiff
