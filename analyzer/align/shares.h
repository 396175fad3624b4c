#pragma once

#include "analyzer/align/alignment.h"

namespace layerdiff {

// Whether two of the reference's layers read the same tensor, and so could be fused.
bool are_siblings(const Program& program, StepId a, StepId b);

// The linear layers that read the same tensor as this one, itself included.
std::vector<StepId> siblings_of(const Program& program, StepId id);

// How the features of a linear layer correspond to those of the candidate's step, and of the other free
// steps that read the same input. Empty if they correspond whole and in order, or not at all.
// A block whose contents are wrong gets the place that the others leave.
std::vector<Share> find_shares(Pair& pair, WeightPairs& weights, const Matching& matching, StepId reference,
                               StepId candidate);

}  // namespace layerdiff
