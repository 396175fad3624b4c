// A weight whose rows or columns the candidate has scaled or reordered, as folding a batch norm does.
#pragma once

#include "analyzer/tensor/digest.h"

namespace layerdiff {

// How many lines a weight of this shape has. None unless it has several dimensions of real floats.
size_t line_count(const Geometry& weight);

// As a digest stores them.
std::string packed_lines(const Array& weight);

// The digested weight, made of the lines of `values`. Empty unless the projections bear it out.
std::optional<Array> from_lines(const Digest& digest, const Array& values);

}  // namespace layerdiff
