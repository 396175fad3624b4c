#include "analyzer/tensor/sums.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

namespace layerdiff {
namespace {

// Each lane has its own sums, whatever the width of the processor's registers, so that the order of
// additions never changes.
constexpr int64_t kLanes = 4;
using Lanes [[gnu::vector_size(kLanes * sizeof(double))]] = double;
using LaneBits [[gnu::vector_size(kLanes * sizeof(double))]] = int64_t;

// As doubles, with zeros up to a whole vector. Two of them fit the nearest cache.
class Block {
 public:
  static constexpr int64_t kSize = 1024;

  std::span<const double> read(Numbers numbers, int64_t first, int64_t total) {
    const int64_t count = std::min(kSize, total - first);
    read_doubles(numbers.dtype, numbers.from(first).data, count, values_.data());
    std::fill_n(values_.begin() + count, kLanes, 0.0);
    return std::span(values_).first(count);
  }

 private:
  alignas(sizeof(Lanes)) std::array<double, kSize + kLanes> values_;
};

// Vectors go by reference, since their calling convention depends on the instruction set.
[[gnu::always_inline]] inline void drop_signs(Lanes& lanes) {
  lanes = reinterpret_cast<Lanes>(reinterpret_cast<LaneBits>(lanes) & INT64_MAX);
}
[[gnu::always_inline]] inline void raise_to(Lanes& largest, const Lanes& lanes) {
  largest = lanes > largest ? lanes : largest;
}
[[gnu::always_inline]] inline double sum_of(const Lanes& lanes) {
  return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]);
}
[[gnu::always_inline]] inline double largest_of(const Lanes& lanes) {
  return std::max(std::max(lanes[0], lanes[1]), std::max(lanes[2], lanes[3]));
}

// Both take every number for finite and unmasked. Their results show when that may be wrong.
[[gnu::always_inline]] inline Sums plain_sums(const double* reference, const double* candidate,
                                              size_t count) {
  Lanes differences{}, references{}, candidates{}, products{}, max_difference{}, max_reference{}, a, b;
  for (size_t i = 0; i < count; i += kLanes) {
    std::memcpy(&a, reference + i, sizeof a);
    std::memcpy(&b, candidate + i, sizeof b);
    Lanes difference = b - a;
    differences += difference * difference;
    references += a * a;
    candidates += b * b;
    products += a * b;
    drop_signs(difference);
    raise_to(max_difference, difference);
    drop_signs(a);
    raise_to(max_reference, a);
  }
  return {sum_of(differences), sum_of(references),         sum_of(candidates),
          sum_of(products),    largest_of(max_difference), largest_of(max_reference)};
}

[[gnu::always_inline]] inline Moments plain_moments(const double* values, size_t count) {
  Lanes sums{}, magnitudes{}, squares{}, value;
  for (size_t i = 0; i < count; i += kLanes) {
    std::memcpy(&value, values + i, sizeof value);
    sums += value;
    squares += value * value;
    drop_signs(value);
    magnitudes += value;
  }
  return {sum_of(sums), sum_of(magnitudes), sum_of(squares)};
}

LAYERDIFF_AVX2 Sums plain_sums_avx2(const double* reference, const double* candidate, size_t count) {
  return plain_sums(reference, candidate, count);
}

LAYERDIFF_AVX2 Moments plain_moments_avx2(const double* values, size_t count) {
  return plain_moments(values, count);
}

void append_sums(Sums& sums, const Sums& later, int64_t position) {
  sums.difference_squared += later.difference_squared;
  sums.reference_squared += later.reference_squared;
  sums.candidate_squared += later.candidate_squared;
  sums.product += later.product;
  sums.max_reference = std::max(sums.max_reference, later.max_reference);
  if (later.max_difference > sums.max_difference) {
    sums.max_difference = later.max_difference;
    sums.worst = position + later.worst;
  }
}

Tally tally_one_by_one(std::span<const double> reference, std::span<const double> candidate) {
  Tally tally;
  for (int64_t i = 0; i < std::ssize(reference); ++i) {
    const double a = reference[i], b = candidate[i];
    const bool is_masked = a < kMaskedBelow && b < kMaskedBelow;
    if (std::isfinite(a) && std::isfinite(b)) {
      const Sums one{(b - a) * (b - a), a * a, b * b, a * b, std::abs(b - a), std::abs(a)};
      append_sums(tally.all, one, i);
      if (!is_masked) append_sums(tally.unmasked, one, i);
      continue;
    }
    tally.reference_nan += std::isnan(a);
    tally.reference_inf += std::isinf(a);
    tally.candidate_nan += std::isnan(b);
    tally.candidate_inf += std::isinf(b);
    if (is_masked || a == b || (std::isnan(a) && std::isnan(b))) continue;
    if (tally.non_finite_mismatches++ == 0) tally.first_mismatch = i;
  }
  return tally;
}

bool is_masked(double value) { return value < kMaskedBelow; }

}  // namespace

double Numbers::at(int64_t position) const {
  double value = 0;
  read_doubles(dtype, from(position).data, 1, &value);
  return value;
}

void append_tally(Tally& tally, const Tally& later, int64_t position) {
  append_sums(tally.all, later.all, position);
  append_sums(tally.unmasked, later.unmasked, position);
  tally.reference_nan += later.reference_nan;
  tally.reference_inf += later.reference_inf;
  tally.candidate_nan += later.candidate_nan;
  tally.candidate_inf += later.candidate_inf;
  if (tally.non_finite_mismatches == 0 && later.non_finite_mismatches > 0) {
    tally.first_mismatch = position + later.first_mismatch;
  }
  tally.non_finite_mismatches += later.non_finite_mismatches;
}

Tally tally_of(Numbers reference, Numbers candidate, int64_t count, Instructions instructions) {
  Tally tally;
  Block left, right;
  for (int64_t first = 0; first < count; first += Block::kSize) {
    const auto a = left.read(reference, first, count), b = right.read(candidate, first, count);
    Sums sums = instructions == Instructions::kAvx2 ? plain_sums_avx2(a.data(), b.data(), a.size())
                                                    : plain_sums(a.data(), b.data(), a.size());
    if (!std::isfinite(sums.reference_squared + sums.candidate_squared) ||
        (is_masked(-sums.max_reference) && std::ranges::any_of(a, is_masked))) {
      append_tally(tally, tally_one_by_one(a, b), first);
      continue;
    }
    if (sums.max_difference > tally.unmasked.max_difference) {
      while (std::abs(b[sums.worst] - a[sums.worst]) < sums.max_difference) ++sums.worst;
    }
    append_tally(tally, {sums, sums}, first);
  }
  return tally;
}

Moments moments_of(Numbers numbers, int64_t count, Instructions instructions) {
  Moments total;
  Block block;
  for (int64_t first = 0; first < count; first += Block::kSize) {
    const auto values = block.read(numbers, first, count);
    Moments part = instructions == Instructions::kAvx2 ? plain_moments_avx2(values.data(), values.size())
                                                       : plain_moments(values.data(), values.size());
    if (!(part.squares < kMaskedBelow * kMaskedBelow)) {
      part = {};
      for (const double value : values) {
        if (!std::isfinite(value) || is_masked(value)) continue;
        part = {part.sum + value, part.magnitude + std::abs(value), part.squares + value * value};
      }
    }
    total = {total.sum + part.sum, total.magnitude + part.magnitude, total.squares + part.squares};
  }
  return total;
}

int64_t count_outside(Numbers reference, Numbers candidate, int64_t count, Tolerance tolerance) {
  int64_t outside = 0;
  Block left, right;
  for (int64_t first = 0; first < count; first += Block::kSize) {
    const auto references = left.read(reference, first, count),
               candidates = right.read(candidate, first, count);
    for (size_t i = 0; i < references.size(); ++i) {
      const double a = references[i], b = candidates[i];
      const bool within =
          std::isfinite(a) && std::abs(b - a) <= tolerance.atol + tolerance.rtol * std::abs(a);
      if (within) [[likely]]
        continue;
      outside += a != b && !(std::isnan(a) && std::isnan(b));
    }
  }
  return outside;
}

}  // namespace layerdiff
