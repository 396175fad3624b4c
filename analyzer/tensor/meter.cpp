#include "analyzer/tensor/meter.h"

#include <cmath>

#include "analyzer/tensor/digest.h"
#include "analyzer/tensor/overlap.h"
#include "recorder/error.h"
#include "recorder/parallel.h"

namespace layerdiff {
namespace {

// A larger tensor keeps the cores busy by itself, and several at once might take too much memory.
constexpr uint64_t kSmallBytes = uint64_t{16} << 20;

// From a position among the real numbers in storage order to that in logical order.
int64_t logical_position(int64_t stored, const Geometry& geometry) {
  const int64_t parts = is_complex(geometry.dtype) ? 2 : 1;
  int64_t logical = 0;
  for (size_t dim = 0; dim < geometry.shape.size(); ++dim) {
    const int64_t size = geometry.shape[dim];
    if (size > 1) logical = logical * size + stored / parts / geometry.strides[dim] % size;
  }
  return logical * parts + stored % parts;
}

}  // namespace

std::optional<Measurement> Meter::measure(const Tensor& reference, const Tensor& candidate) {
  const Geometry &layout = reference.geometry, &other = candidate.geometry;
  if (!comparable({layout.dtype, layout.shape}, {other.dtype, other.shape})) return std::nullopt;
  if (reference_.trace().is_sketch && !reference_.has(reference))
    return measure_against_digest(reference, candidate);
  // Two tensors that are both transposed, or both channels-last, can be read as they are stored.
  const auto row = in_storage_order(reference), other_row = in_storage_order(candidate);
  const bool as_stored = row && other_row && layout.numel() > 0 && has_same_layout(layout, other);
  auto result = as_stored ? measure_once(*row, *other_row) : measure_once(reference, candidate);
  if (!result || layout.numel() == 0) return result;
  Tally& tally = result->metrics.tally;
  for (int64_t* position : {&tally.all.worst, &tally.unmasked.worst, &tally.first_mismatch}) {
    if (as_stored) *position = logical_position(*position, layout);
  }
  result->metrics.worst.index = worst_index(tally, layout.dtype, layout.shape);
  return result;
}

std::vector<std::optional<Measurement>> Meter::measure_all(
    const std::vector<std::pair<Tensor, Tensor>>& pairs) {
  std::vector<std::optional<Measurement>> results(pairs.size());
  const auto measure_if = [&](bool small, size_t index) {
    const auto& [reference, candidate] = pairs[index];
    const uint64_t bytes = std::max({reference.geometry.dense_bytes(), reference.geometry.span().size(),
                                     candidate.geometry.span().size()});
    if ((bytes <= kSmallBytes) == small) results[index] = measure(reference, candidate);
  };
  // Neighbours are often one pair under two names, which two cores would both measure.
  constexpr size_t kNeighbours = 8;
  parallel_for((pairs.size() + kNeighbours - 1) / kNeighbours, [&](size_t group) {
    for (size_t index = group * kNeighbours; index < std::min(pairs.size(), (group + 1) * kNeighbours);
         ++index) {
      measure_if(true, index);
    }
  });
  for (size_t index = 0; index < pairs.size(); ++index) measure_if(false, index);
  return results;
}

std::optional<Measurement> Meter::measure_against_digest(const Tensor& reference,
                                                         const Tensor& candidate) const try {
  const Digest* digest = find_digest(reference_, reference);
  const auto metrics = digest != nullptr
                           ? estimate(*digest, reference.geometry, read_array(candidate_, candidate))
                           : std::nullopt;
  return metrics ? std::optional(Measurement{*metrics}) : std::nullopt;
} catch (const DamagedTrace&) {
  return std::nullopt;  // the store remembers it for the report
}

std::optional<Measurement> Meter::measure_once(const Tensor& reference, const Tensor& candidate) {
  const auto left = reference_.fingerprint(reference), right = candidate_.fingerprint(candidate);
  if (!left || !right) return std::nullopt;
  const std::pair key(*left, *right);
  {
    const std::scoped_lock lock(mutex_);
    if (const auto known = known_.find(key); known != known_.end()) return known->second;
  }
  Measurement result{{.identical = true, .worst = {{}, NAN, NAN}}};
  try {
    if (left != right) {
      result =
          layerdiff::measure(stream_of(reference_, reference), stream_of(candidate_, candidate), options_);
    } else if (const bool finite = reference_.known_finite(reference);
               !candidate_.known_finite(candidate) && !finite) {
      const Stream both = stream_of(reference_, reference);
      result = layerdiff::measure(both, both, {});
    }
  } catch (const DamagedTrace&) {
    return std::nullopt;  // the store remembers it for the report
  }
  const std::scoped_lock lock(mutex_);
  return known_[key] = result;
}

}  // namespace layerdiff
