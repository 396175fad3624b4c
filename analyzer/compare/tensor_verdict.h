// Tensors that are paired by name, and judged by a tolerance since there is nothing to replay.
#pragma once

#include "analyzer/compare/remarks.h"

namespace layerdiff {

struct TensorVerdict {
  Array reference, candidate;      // in one shape, if there are metrics
  std::optional<Metrics> metrics;  // empty if no elements correspond
  int64_t outside = 0;
  std::optional<Explanation> difference;
  std::optional<remark::OnTensor> doubt;  // this and the notes lack the name
  std::vector<remark::OnTensor> notes;
  double print_error = 0;  // the most that was allowed for
};

// With no tolerance given, the default one holds, and small values are not equal just for being small.
TensorVerdict judge_tensors(const TensorData& reference, const TensorData& candidate,
                            std::optional<Tolerance> given);

// Each output of a recorded model, in its first call.
std::vector<size_t> model_outputs(const TensorSet& set);

// For each of the reference's tensors, the candidate's with the same name, if there is exactly one. Names
// that are equal win over those that differ in case or punctuation, or by the name of their file.
std::vector<std::optional<size_t>> pair_by_name(const TensorSet& reference, const TensorSet& candidate);

}  // namespace layerdiff
