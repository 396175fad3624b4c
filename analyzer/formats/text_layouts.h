// The ways in which programs lay a tensor out as text. Each throws Error with the line and the cause.
#pragma once

#include "analyzer/formats/tensor_set.h"

namespace layerdiff {

// Numbers on lines, as from numpy.savetxt, an ofstream or a spreadsheet.
TensorData parse_table(std::string_view text);

// Nested brackets, as from print(tensor), print(array) or print(list).
bool is_python_printout(std::string_view text);
TensorData parse_python_printout(std::string_view text);

// From std::cout << tensor.
bool is_libtorch_printout(std::string_view text);
TensorData parse_libtorch_printout(std::string_view text);

}  // namespace layerdiff
