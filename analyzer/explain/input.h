#pragma once

#include "analyzer/explain/hypotheses.h"

namespace layerdiff {

// A model input that differs. Both arrays are float64.
struct FaultyInput {
  Suspect& suspect;
  Array wanted;
  Array got;
  bool is_integer = false;
  double allowed = 0;          // of error, for a relation that explains it
  const Regions& preparation;  // the steps that made it
};

std::optional<Explanation> stale_memory(FaultyInput& input);
std::optional<Explanation> wrong_input_dtype(FaultyInput& input);

std::optional<Explanation> other_letterbox(FaultyInput& input);

// Channel order, scale and layout, which come mixed with each other.
std::optional<Explanation> transformed_input(FaultyInput& input);

// Whether `got` is `wanted` in any layout and at any scale. Elements that are NaN are passed over.
bool is_transformed_copy(const Array& wanted, const Array& got, double allowed);

}  // namespace layerdiff
