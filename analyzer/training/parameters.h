// Which of the candidate's parameters and buffers answer to the reference's.
#pragma once

#include "analyzer/align/alignment.h"
#include "analyzer/training/step.h"

namespace layerdiff {

struct ParameterPair {
  struct End {
    Slot slot;
    Geometry view;  // the elements that correspond, in order: all but for a fused or transposed weight
  };
  End reference, candidate;
  std::string name;
  ModuleId module = 0;
  bool is_buffer = false;
  std::pair<bool, bool> is_in_model;                  // as a registered parameter, on each side
  std::optional<std::pair<double, double>> momentum;  // of the norm, for its statistics
  std::string source;                                 // the candidate's line that uses it

  const End& end(Side side) const { return side == Side::kReference ? reference : candidate; }
};

// Adds the pairs that this step shows.
void pair_parameters(const TrainingStep& reference, TrainingStep& candidate,
                     std::deque<ParameterPair>& pairs);
// The reference's parameters that have a gradient in this step, and of which some elements have no pair.
std::vector<Slot> unpaired_parameters(const TrainingStep& reference, const std::deque<ParameterPair>& pairs);
std::string name_of(const TrainingStep& step, const Slot& slot);

// The pair's elements of a tensor in the shape of the whole parameter, such as its gradient, in float64.
Array paired_part(const Array& whole, const ParameterPair::End& end);
Array paired_part(const TrainingStep& step, const Tensor& whole, const ParameterPair::End& end);
// The whole, with the pair's elements replaced.
Array with_part(const Array& whole, const ParameterPair::End& end, const Array& part);
// An update may put the parameter into a new tensor.
void follow(ParameterPair::End& end, const TrainingStep& step);

}  // namespace layerdiff
