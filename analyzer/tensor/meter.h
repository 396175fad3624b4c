#pragma once

#include <map>
#include <mutex>

#include "analyzer/tensor/stored_values.h"

namespace layerdiff {

// Measures the tensors of one trace against another's. It measures no pair of contents twice, and
// decompresses equal contents only to count their NaN and Inf.
class Meter {
 public:
  Meter(const TensorStore& reference, const TensorStore& candidate, MeasureOptions options = {})
      : reference_(reference), candidate_(candidate), options_(options) {}

  // Empty if values are missing or damaged, or the two cannot be compared element by element. Where equal
  // contents stay compressed, the metrics' sums are zero and the worst element's values NaN.
  std::optional<Measurement> measure(const Tensor& reference, const Tensor& candidate);

  // The same for many pairs, which keeps all cores busy even if each is small.
  std::vector<std::optional<Measurement>> measure_all(const std::vector<std::pair<Tensor, Tensor>>& pairs);

 private:
  std::optional<Measurement> measure_against_digest(const Tensor& reference, const Tensor& candidate) const;
  std::optional<Measurement> measure_once(const Tensor& reference, const Tensor& candidate);

  const TensorStore &reference_, &candidate_;
  const MeasureOptions options_;
  std::mutex mutex_;
  std::map<std::pair<Hash, Hash>, Measurement> known_;  // by fingerprints
};

}  // namespace layerdiff
