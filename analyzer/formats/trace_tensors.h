#pragma once

#include "analyzer/formats/tensor_set.h"
#include "recorder/records.h"

namespace layerdiff {

// layerdiff.add() writes a sub-trace of its own, which begins with this. Each array is a parameter there.
inline const Property kAddedArraysMark{"contents", "arrays"};

bool has_added_arrays(const std::filesystem::path& trace);
bool holds_only_added_arrays(const std::filesystem::path& trace);
TensorSet open_added_arrays(const std::filesystem::path& trace);

// The inputs, module outputs and weights of a trace, and then the arrays that were added to it.
TensorSet open_trace(const std::filesystem::path& trace);

}  // namespace layerdiff
