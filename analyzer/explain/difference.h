// The two sides of a finding next to each other, which is shown whatever its cause.
#pragma once

#include "analyzer/judge/trial.h"

namespace layerdiff {

struct ShownArgument {
  std::string name, value;
  bool differs = false;
  std::optional<Element> worst;  // of a weight with other values
};

struct ShownStep {
  std::string op;
  std::vector<ShownArgument> arguments;
};

// Two steps that are counterparts, or one that has none.
struct StepLine {
  std::optional<ShownStep> reference, candidate;
  bool is_equal = false;
  std::pair<StepId, StepId> ids{kNone, kNone};
};

struct ShownTensor {
  std::optional<DType> dtype;
  Shape shape;
  Shape strides;        // only where they are the difference
  std::string integer;  // its worst element, if a double cannot tell that from the other side's
};

struct Difference {
  ShownTensor reference, candidate;  // what the steps give
  std::optional<Element> worst;
  std::optional<double> estimate;  // of the relative error, where a sketch has no element to show
  std::vector<StepLine> steps;
  size_t focus = 0;          // the line of the step that the finding names
  size_t earlier_steps = 0;  // that are left out
};

struct StepLists {
  std::vector<StepId> reference, candidate;
};

// Large integers can differ and be the same double.
void quote_integers(const Array& reference, const Array& candidate, Difference& difference);

// Those that are counterparts, matched or else of one family and in order.
std::vector<std::pair<StepId, StepId>> paired_steps(const Bench& bench, const StepLists& steps);

// In the order of execution, with the last `most` steps of each side. Copies show only if they cast.
Difference side_by_side(const Bench& bench, StepLists steps, size_t most);

}  // namespace layerdiff
