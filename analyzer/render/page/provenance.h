// Where a linked tensor came from, in words.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "recorder/geometry.h"

namespace layerdiff {

class Assessment;
class Program;

struct ShownArgument {
  std::string name;
  std::string value;
  bool differs = false;  // from the counterpart's
};

struct ShownOperator {
  std::string name;
  std::vector<ShownArgument> arguments;
};

// Counterparts, or an operator that only one side has.
struct OperatorPair {
  std::optional<ShownOperator> reference, candidate;
};

struct Provenance {
  std::vector<OperatorPair> operators;  // the last ones, in order
  size_t omitted = 0;                   // before those
};

// The operators that the innermost module ran to make the link's tensor, and the candidate's for them.
Provenance provenance_of(const Assessment& assessment, size_t link);

// "batch", "channel", "head", "position" and so on, going by the nearest operators that tell. A dimension
// whose part is not known has an empty name.
std::vector<std::string> dimension_names(const Program& program, int node, const Shape& shape);

}  // namespace layerdiff
