#include "analyzer/compare/tensor_verdict.h"

#include <algorithm>
#include <cmath>

namespace layerdiff {
namespace {

constexpr int64_t kBlock = 2048;

struct Survey {
  int64_t outside = 0;
  int64_t worst = 0;  // the position that is furthest outside
  double worst_excess = 0, worst_reference = 0, worst_candidate = 0;
  bool needs_print_error = false;
  double reference_print_error = 0, candidate_print_error = 0;
  double largest = 0, largest_offered = 0;
  double largest_difference = 0;  // beyond what printing explains
};

class Elements {
 public:
  Elements(const Array& array, std::span<const double> print_error)
      : array_(array), print_error_(print_error) {}

  void load(int64_t first, int64_t count) {
    read_doubles(array_.dtype, array_.data.get() + first * info(info(array_.dtype).component).size, count,
                 block_.data());
  }
  double value(int64_t position) const { return block_[position % kBlock]; }
  double print_error(int64_t position) const { return print_error_.empty() ? 0 : print_error_[position]; }
  bool is_wide_integer() const { return array_.dtype == DType::kInt64 || array_.dtype == DType::kUInt64; }
  uint64_t bits(int64_t position) const {
    return reinterpret_cast<const uint64_t*>(array_.data.get())[position];
  }

 private:
  const Array& array_;
  std::span<const double> print_error_;
  std::array<double, kBlock> block_{};
};

// With `first_only`, stops soon after one element is outside.
Survey survey(Elements wanted, Elements got, int64_t count, Tolerance tolerance, bool first_only = false) {
  Survey result;
  // These do not survive conversion to double.
  const bool are_wide_integers = wanted.is_wide_integer() && got.is_wide_integer();
  for (int64_t position = 0; position < count; ++position) {
    if (position % kBlock == 0) {
      if (first_only && result.outside > 0) break;
      wanted.load(position, std::min(kBlock, count - position));
      got.load(position, std::min(kBlock, count - position));
    }
    const double a = wanted.value(position), b = got.value(position);
    double excess = a == b || (std::isnan(a) && std::isnan(b)) ? 0 : INFINITY;
    if (std::isfinite(a) && std::isfinite(b)) {
      double difference = std::abs(b - a), blur = wanted.print_error(position) + got.print_error(position);
      if (are_wide_integers) {
        const uint64_t gap = wanted.bits(position) - got.bits(position);
        difference = std::max(difference, static_cast<double>(std::min(gap, -gap)));
        blur = 0;
      }
      const double allowed = tolerance.atol + tolerance.rtol * std::abs(a);
      excess = difference - allowed - (blur > 0 ? blur + kParsingError * std::abs(a) : 0);
      result.needs_print_error |= difference > allowed;
      result.largest = std::max(result.largest, std::abs(a));
      result.largest_offered = std::max(result.largest_offered, std::abs(b));
      result.largest_difference = std::max(result.largest_difference, difference - blur);
      if (blur > allowed) {
        result.reference_print_error = std::max(result.reference_print_error, wanted.print_error(position));
        result.candidate_print_error = std::max(result.candidate_print_error, got.print_error(position));
      }
    }
    result.outside += static_cast<int64_t>(excess > 0);
    if (excess <= result.worst_excess) continue;
    std::tie(result.worst, result.worst_excess, result.worst_reference, result.worst_candidate) =
        std::tie(position, excess, a, b);
  }
  return result;
}

// The order of dimensions in which `shaped` holds the values of `other`.
std::optional<std::vector<size_t>> find_order(const TensorData& shaped, const TensorData& other,
                                              Tolerance tolerance) {
  const Shape& shape = shaped.array.shape;
  if (numel(shape) < kLeastForProof) return std::nullopt;
  if (!shaped.print_error.empty()) tolerance.atol += std::ranges::max(shaped.print_error);
  for (const auto& order : dimension_orders(shape.size())) {
    if (std::ranges::is_sorted(order)) continue;
    Shape permuted_shape;
    bool moves_ones = false;
    for (size_t dim = 0; dim < order.size(); ++dim) {
      permuted_shape.push_back(shape[order[dim]]);
      moves_ones |= shape[dim] == 1 && order[dim] != dim;
    }
    // Memory that was written out in another order keeps the shape, or has none.
    const Shape given = squeezed(other.array.shape);
    if (moves_ones || (other.has_shape && given != squeezed(permuted_shape) && given != squeezed(shape)))
      continue;
    const Array moved = permuted(shaped.array, order);
    if (survey({moved, {}}, {other.array, other.print_error}, real_count(moved), tolerance, true).outside ==
        0)
      return order;
  }
  return std::nullopt;
}

std::optional<Explanation> as_layout(const TensorData& reference, const TensorData& candidate,
                                     Tolerance tolerance, const std::optional<Sizes>& sizes) {
  const bool from_reference = reference.has_shape || !candidate.has_shape;
  const auto order = from_reference ? find_order(reference, candidate, tolerance)
                                    : find_order(candidate, reference, tolerance);
  if (!order) return std::nullopt;
  return Explanation{Cause::kLayout,
                     mistake::FileLayout{sizes, *order, from_reference ? Side::kReference : Side::kCandidate},
                     Proof{Proof::kReproduced}};
}

// A narrow float is printed with just the digits that tell it from its neighbours.
TensorData read_back(TensorData printed, DType other) {
  const DType dtype = printed.printed_dtype.value_or(other);
  if (printed.print_error.empty() || printed.array.dtype != DType::kFloat64 ||
      (dtype != DType::kFloat16 && dtype != DType::kBFloat16))
    return printed;
  const std::span<double> values = doubles(printed.array);
  // Text with more digits than the dtype has is of wider values.
  for (size_t i = 0; i < values.size() && !printed.printed_dtype; ++i) {
    const bool is_shortest = to_digits(values[i], kNarrowDigits) == values[i];
    if (std::isfinite(values[i]) && !is_shortest &&
        std::abs(rounded_to(dtype, values[i]) - values[i]) > printed.print_error[i])
      return printed;
  }
  printed.array = mapped(printed.array, [&](double value) { return rounded_to(dtype, value); });
  for (size_t i = 0; i < printed.print_error.size(); ++i) {
    // Only one value of the dtype is printed like that.
    if (printed.print_error[i] < std::abs(doubles(printed.array)[i]) * epsilon(dtype) / 4)
      printed.print_error[i] = 0;
  }
  return printed;
}

// Gives both one shape. False if no elements correspond.
bool agree_on_shape(const TensorData& reference, const TensorData& candidate, Tolerance tolerance,
                    TensorVerdict& verdict) {
  const Shape wanted = squeezed(reference.array.shape), got = squeezed(candidate.array.shape);
  const Sizes sizes{reference.array.shape, candidate.array.shape, !reference.has_shape, !candidate.has_shape};
  const bool are_shaped = reference.has_shape && candidate.has_shape;
  if (numel(wanted) == numel(got) && is_complex(reference.array.dtype) != is_complex(candidate.array.dtype)) {
    verdict.difference = {.what = mistake::ComplexOnOneSide{}};
    return false;
  }
  if (are_shaped && wanted != got) {
    const auto layout =
        numel(wanted) == numel(got) ? as_layout(reference, candidate, tolerance, sizes) : std::nullopt;
    verdict.difference = layout.value_or(Explanation{.what = mistake::FileLayout{sizes}});
    return false;
  }
  if (numel(wanted) != numel(got)) {
    verdict.doubt = {remark::OnTensor::kOtherCount, sizes};
    return false;
  }
  if (wanted.size() == 2 && wanted != got && wanted == Shape(got.rbegin(), got.rend()))
    verdict.doubt = {remark::OnTensor::kMaybeTransposed, sizes};
  if (are_shaped && reference.array.shape != candidate.array.shape)
    verdict.notes.push_back({remark::OnTensor::kOtherShape, sizes});
  const bool takes_wanted = reference.has_shape || (!candidate.has_shape && wanted.size() >= got.size());
  const Shape& shape = (takes_wanted ? reference : candidate).array.shape;
  verdict.reference = reshaped(reference.array, shape);
  verdict.candidate = reshaped(candidate.array, shape);
  return true;
}

void explain_difference(const Survey& found, Tolerance tolerance, Metrics& metrics, TensorVerdict& verdict) {
  // The largest difference may be one that the tolerance or the printing allows.
  metrics.worst = {
      index_of(found.worst / (is_complex(verdict.reference.dtype) ? 2 : 1), verdict.reference.shape),
      found.worst_reference, found.worst_candidate};
  verdict.difference = {
      std::isinf(found.worst_excess) ? Cause::kNonFinite : Cause::kUnknown,
      mistake::Outside{found.outside, real_count(verdict.reference), tolerance, metrics.worst}};
}

// Values that agree although only one side is coarse really are that short.
void check_printing(const Survey& found, TensorVerdict& verdict) {
  const double limit = kCoarseShare * found.largest;
  const bool is_coarse = std::max(found.reference_print_error, found.candidate_print_error) > limit;
  const bool are_both_coarse = std::min(found.reference_print_error, found.candidate_print_error) > limit;
  if (is_coarse && (found.needs_print_error || (are_both_coarse && numel(verdict.reference) > kFewNumbers)))
    verdict.doubt = {remark::OnTensor::kTooFewDigits, {}, verdict.print_error};
}

}  // namespace

TensorVerdict judge_tensors(const TensorData& wanted, const TensorData& got, std::optional<Tolerance> given) {
  const Tolerance tolerance = given.value_or(Tolerance{kDefaultAtol, 0});
  const TensorData reference = read_back(wanted, got.array.dtype),
                   candidate = read_back(got, wanted.array.dtype);
  TensorVerdict verdict{reference.array, candidate.array};
  if (!agree_on_shape(reference, candidate, tolerance, verdict)) return verdict;
  Metrics metrics = measure(verdict.reference, verdict.candidate);
  const Survey found =
      survey({reference.array, reference.print_error}, {candidate.array, candidate.print_error},
             real_count(reference.array), tolerance);
  verdict.outside = found.outside;
  verdict.print_error = found.reference_print_error + found.candidate_print_error;
  metrics.identical &= reference.print_error.empty() && candidate.print_error.empty();  // text has no bits
  if (found.outside > 0) {
    explain_difference(found, tolerance, metrics, verdict);
    if (auto layout = as_layout(reference, candidate, tolerance, {})) verdict.difference = std::move(layout);
  } else {
    check_printing(found, verdict);
    if (!given && !verdict.doubt &&
        found.largest_difference > kLargestDefaultShare * std::max(found.largest, found.largest_offered)) {
      verdict.doubt = {remark::OnTensor::kTooSmall, {}, metrics.max_abs};
    } else if (metrics.max_abs > 0 && found.largest < tolerance.atol) {
      verdict.notes.push_back({remark::OnTensor::kAllSmall, {}, metrics.rel_l2});
    }
  }
  verdict.metrics = std::move(metrics);
  return verdict;
}

}  // namespace layerdiff
