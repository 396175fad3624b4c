// Single elements and summaries of a tensor, for people to read.
#pragma once

#include "analyzer/tensor/array.h"

namespace layerdiff {

// The shortest text that reads back as the same value: "0.1", "-7", "true", "nan", "1.5-2j".
std::string element_text(const Array& array, int64_t position);

// Of the finite values, but for the two counts. A complex number counts as two.
struct Statistics {
  int64_t finite = 0, nan = 0, inf = 0;
  double min = 0, max = 0, mean = 0, deviation = 0;
};

Statistics statistics_of(const Array& array);

}  // namespace layerdiff
