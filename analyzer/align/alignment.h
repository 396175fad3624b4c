#pragma once

#include <set>

#include "analyzer/align/pair.h"

namespace layerdiff {

// A call of the reference model, and the stretch of the candidate that answers to it.
struct RunPair {
  const Run* run = nullptr;
  StepId reference_entry = kNone;  // the first layer, on each side
  StepId candidate_entry = kNone;
  StepId begin = 0;  // the candidate's steps that may belong to it
  StepId end = 0;
};

enum class LinkRole : uint8_t { kInput, kInside, kOutput, kAfterwards };

// The claim that two tensors play the same part. Their elements correspond in logical order.
struct Link {
  NodeId reference = kNone;
  NodeId candidate = kNone;
  size_t run_pair = 0;
  LinkRole role = LinkRole::kInside;
  // A primary link joins two results. A secondary one joins what two matched steps read, which differs from
  // a primary link only if something came between.
  bool primary = false;
  StepId reference_reader = kNone;
  StepId candidate_reader = kNone;
  bool misshapen = false;  // the shapes differ in a way that matters, so no elements correspond
};

// Which steps of the two programs are counterparts.
class Matching {
 public:
  explicit Matching(const Pair& pair)
      : candidate_of_(pair.reference.steps.size(), kNone),
        reference_of_(pair.candidate.steps.size(), kNone) {}

  StepId candidate_of(StepId reference) const {
    return reference == kNone ? kNone : candidate_of_[reference];
  }
  StepId reference_of(StepId candidate) const {
    return candidate == kNone ? kNone : reference_of_[candidate];
  }

  // The step that ends the counterpart. LibTorch's own Linear adds its bias in a step of its own.
  StepId result_of(StepId reference) const {
    const auto bias = bias_of_.find(reference);
    return bias != bias_of_.end() ? bias->second : candidate_of(reference);
  }

  void add_bias(StepId reference, StepId candidate) {
    bias_of_[reference] = candidate;
    reference_of_[candidate] = reference;
  }

  void add(StepId reference, StepId candidate) {
    candidate_of_[reference] = candidate;
    reference_of_[candidate] = reference;
  }

 private:
  std::vector<StepId> candidate_of_, reference_of_;
  std::unordered_map<StepId, StepId> bias_of_;
};

inline bool is_separate_bias(const Matching& matching, StepId candidate) {
  const StepId reference = matching.reference_of(candidate);
  return reference != kNone && matching.candidate_of(reference) != candidate;
}

struct Alignment {
  std::vector<RunPair> run_pairs;
  Matching matching;
  std::vector<Link> links;  // in the reference's order
};

// The first alignment pairs each of the reference's runs at most once. A second may follow, for the last of
// the candidate's repeated calls on the same input, since a fuser changes results only after warm-up.
std::vector<Alignment> align(Pair& pair);

// Pairs of operands, one of each step, that play the same part. Weights are left out.
std::vector<std::pair<const Operand*, const Operand*>> corresponding_operands(const Pair& pair,
                                                                              const Matching& matching,
                                                                              StepId reference,
                                                                              StepId candidate);

// A number that a traced program holds as a tensor.
bool is_scalar_constant(const Program& program, NodeId node);

}  // namespace layerdiff
