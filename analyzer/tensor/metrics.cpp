#include "analyzer/tensor/metrics.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <mutex>

#include "analyzer/tensor/sums.h"
#include "recorder/parallel.h"
#include "recorder/records.h"

namespace layerdiff {
namespace {

// Each segment costs a device a transfer and a synchronisation.
constexpr int64_t kPiecesPerDeviceSegment = 8;

int64_t real_width(const Array& array) {
  return static_cast<int64_t>(info(info(array.dtype).component).size);
}

// Stretches of real numbers, counted so that those of a whole storage are its pieces.
class Segments {
 public:
  Segments(const Array& a, const Array& b, int64_t pieces = 1)
      : total_(real_count(a)),
        length_(pieces * static_cast<int64_t>(kPieceBytes) / std::min(real_width(a), real_width(b))) {}

  size_t count() const { return (total_ + length_ - 1) / length_; }
  int64_t first(size_t index) const { return static_cast<int64_t>(index) * length_; }
  int64_t size(size_t index) const { return std::min(length_, total_ - first(index)); }

  Numbers read(const Stream& stream, size_t index, std::vector<std::byte>& buffer) const {
    const uint64_t width = real_width(stream.array), begin = first(index) * width;
    return {stream.array.dtype, stream.bytes({begin, begin + size(index) * width}, buffer)};
  }

 private:
  int64_t total_, length_;
};

struct Measured {
  Tally tally;
  bool identical = true;
  int64_t outside = 0;
  double worst_reference = 0, worst_candidate = 0;
};

int64_t worst_position(const Tally& tally) {
  return tally.non_finite_mismatches > 0 ? tally.first_mismatch : tally.all.worst;
}

// One thread at a time has the device, while the others decompress what it will get next.
Tally tally_on(Engine& device, Numbers reference, Numbers candidate, int64_t count) {
  const auto as_array = [count](Numbers numbers) {
    const DType real = info(numbers.dtype).component;
    const Array borrowed{real, {count}, {std::shared_ptr<void>(), const_cast<std::byte*>(numbers.data)}};
    return is_inexact(real) && info(real).size > 1 ? borrowed : to_doubles(borrowed);
  };
  const Array left = as_array(reference), right = as_array(candidate);
  static std::mutex in_use;
  const std::scoped_lock lock(in_use);
  return device.tally(left, right, kMaskedBelow);
}

Measured measure_segment(Numbers a, Numbers b, int64_t count, const MeasureOptions& options) {
  const Tally tally =
      options.device != nullptr ? tally_on(*options.device, a, b, count) : tally_of(a, b, count);
  const bool may_be_outside =
      options.tolerance && (tally.all.max_difference > options.tolerance->atol ||
                            tally.reference_inf + tally.candidate_inf + tally.non_finite_mismatches > 0);
  return {tally, a.dtype == b.dtype && std::memcmp(a.data, b.data, a.from(count).data - a.data) == 0,
          may_be_outside ? count_outside(a, b, count, *options.tolerance) : 0, a.at(worst_position(tally)),
          b.at(worst_position(tally))};
}

Measured measure_whole(const Stream& reference, const Stream& candidate, const MeasureOptions& options) {
  const Segments segments(reference.array, candidate.array,
                          options.device != nullptr ? kPiecesPerDeviceSegment : 1);
  std::vector<Measured> parts(segments.count());
  parallel_for(parts.size(), [&](size_t index) {
    thread_local std::vector<std::byte> left, right;
    const Numbers a = segments.read(reference, index, left);
    const Numbers b = &candidate == &reference ? a : segments.read(candidate, index, right);
    parts[index] = measure_segment(a, b, segments.size(index), options);
  });
  Measured whole;
  for (size_t index = 0; index < parts.size(); ++index) {
    append_tally(whole.tally, parts[index].tally, segments.first(index));
    whole.identical &= parts[index].identical;
    whole.outside += parts[index].outside;
    if (worst_position(whole.tally) < segments.first(index)) continue;
    whole.worst_reference = parts[index].worst_reference;
    whole.worst_candidate = parts[index].worst_candidate;
  }
  return whole;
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

}  // namespace

bool comparable(const Array& reference, const Array& candidate) {
  return numel(reference) == numel(candidate) && is_complex(reference.dtype) == is_complex(candidate.dtype);
}

const std::byte* Stream::bytes(ByteRange range, std::vector<std::byte>& buffer) const {
  if (array.data) return array.data.get() + range.begin;
  buffer.resize(std::max<size_t>(buffer.size(), range.size()));
  read(range, buffer.data());
  return buffer.data();
}

Shape worst_index(const Tally& tally, DType dtype, const Shape& shape) {
  return index_of(worst_position(tally) / (is_complex(dtype) ? 2 : 1), shape);
}

Measurement measure(const Stream& reference_stream, const Stream& candidate_stream,
                    const MeasureOptions& options) {
  const Array &reference = reference_stream.array, &candidate = candidate_stream.array;
  if (!comparable(reference, candidate)) throw std::logic_error("measure() needs arrays of one size");
  if (numel(reference) == 0) return {{.identical = true}};
  const Measured whole = measure_whole(reference_stream, candidate_stream, options);
  Metrics metrics{.identical = whole.identical,
                  .worst = {worst_index(whole.tally, reference.dtype, reference.shape), whole.worst_reference,
                            whole.worst_candidate},
                  .tally = whole.tally};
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
  return {metrics, whole.outside};
}

Metrics measure(const Array& reference, const Array& candidate, Engine* device) {
  return measure(Stream{reference}, Stream{candidate}, {device}).metrics;
}

double deviation(const Array& reference, const Array& candidate) {
  return comparable(reference, candidate) ? measure(reference, candidate).deviation : INFINITY;
}

double deviation_beside_large(const Stream& reference, const Stream& candidate) {
  if (!comparable(reference.array, candidate.array)) return INFINITY;
  const Metrics metrics = measure(reference, candidate, {}).metrics;
  const Sums& sums = metrics.tally.unmasked;
  double scale = 1;
  if (sums.max_difference == 0 || sums.max_reference <= scale) return metrics.deviation;
  const Segments segments(reference.array, candidate.array);
  std::vector<std::byte> left, right;
  for (size_t index = 0; index < segments.count(); ++index) {
    const Numbers wanted = segments.read(reference, index, left),
                  got = segments.read(candidate, index, right);
    for (int64_t i = 0, count = segments.size(index); i < count; ++i) {
      const double value = wanted.at(i), error = std::abs(got.at(i) - value);
      if (!std::isfinite(error) || value < kMaskedBelow || error * kComparableError < sums.max_difference)
        continue;
      scale = std::max(scale, std::abs(value));
      if (scale * kComparableError >= sums.max_reference) return metrics.deviation;
    }
  }
  return std::max(metrics.deviation, sums.max_difference / scale / kPeakDiscount);
}

double deviation_beside_large(const Array& reference, const Array& candidate) {
  return deviation_beside_large(Stream{reference}, Stream{candidate});
}

int64_t count_outside(const Array& reference, const Array& candidate, Tolerance tolerance) {
  return count_outside({reference.dtype, reference.data.get()}, {candidate.dtype, candidate.data.get()},
                       real_count(reference), tolerance);
}

Moments moments(const Stream& values) {
  const Segments segments(values.array, values.array);
  std::vector<Moments> parts(segments.count());
  parallel_for(parts.size(), [&](size_t index) {
    thread_local std::vector<std::byte> buffer;
    parts[index] = moments_of(segments.read(values, index, buffer), segments.size(index));
  });
  Moments total;
  for (const Moments& part : parts)
    total = {total.sum + part.sum, total.magnitude + part.magnitude, total.squares + part.squares};
  return total;
}

Moments moments(const Array& array) { return moments(Stream{array}); }

double distance(const Moments& a, const Moments& b) {
  const double magnitude = std::max(a.magnitude, b.magnitude);
  return std::max({ratio(std::abs(a.sum - b.sum), magnitude),
                   ratio(std::abs(a.magnitude - b.magnitude), magnitude),
                   ratio(std::abs(a.squares - b.squares), std::max(a.squares, b.squares))});
}

}  // namespace layerdiff
