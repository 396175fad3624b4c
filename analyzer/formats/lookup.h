// From what a user types to the tensors that it means.
#pragma once

#include "analyzer/tensor/slice.h"

namespace layerdiff {

struct Lookup {
  std::vector<size_t> found;  // positions among the names; empty if none answers
  std::string name;           // without the slice
  Slice slice;
};

// `text` is a name, and perhaps a slice: "layer1.0.conv1[0,63,175,220:]". A module's name also finds each of
// its several outputs, and "" and <output> mean <model>. Throws Error for a slice that cannot be read.
Lookup look_up(std::string_view text, std::span<const std::string> names);

// Up to three of the names that a slip could have made `wanted` of, the nearest first.
Names nearest_names(std::string_view wanted, std::span<const std::string> names);

}  // namespace layerdiff
