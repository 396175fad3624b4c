// Two tensors that are meant to be equal, judged by a tolerance since there is nothing to replay.
#pragma once

#include "analyzer/formats/tensor_set.h"
#include "analyzer/tensor/metrics.h"

namespace layerdiff {

struct TensorVerdict {
  Array reference, candidate;      // in one shape, if there are metrics
  std::optional<Metrics> metrics;  // empty if no elements correspond
  int64_t outside = 0;
  std::string cause, message, proof, fix;  // the cause is empty unless they differ
  std::string doubt;
  std::vector<std::string> notes;
  double print_error = 0;  // the most that was allowed for
};

TensorVerdict judge_tensors(const TensorData& reference, const TensorData& candidate, Tolerance tolerance);

}  // namespace layerdiff
