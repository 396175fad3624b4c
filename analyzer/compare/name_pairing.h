#pragma once

#include "analyzer/formats/tensor_set.h"

namespace layerdiff {

// For each of the reference's tensors, the candidate's with the same name, if there is exactly one. Names
// that are equal win over those that differ in case or punctuation, or by the name of their file.
std::vector<std::optional<size_t>> pair_by_name(const TensorSet& reference, const TensorSet& candidate);

}  // namespace layerdiff
