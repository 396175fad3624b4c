#pragma once

#include <set>

#include "analyzer/align/matching.h"

namespace layerdiff {

// Where one side takes in one call what the other takes in several: `count` of its `total` tokens or samples.
struct Part {
  bool of_reference = true;
  int64_t first = 0;
  int64_t count = 0;
  int64_t total = 0;

  bool is_last() const { return first + count == total; }
};

// A call of the reference model, and the stretch of the candidate that answers to it.
struct RunPair {
  const Run* run = nullptr;
  StepId reference_entry = kNone;  // the first layer, on each side
  StepId candidate_entry = kNone;
  StepId begin = 0;  // the candidate's steps that may belong to it
  StepId end = 0;
  bool entries_correspond = true;  // false where the candidate's first layer is not seen
  std::optional<Part> part;
  int64_t generation_step = -1;  // 0 for the prefill; -1 for a call that is no part of a generation
  bool forks = false;            // the two sides are fed different tokens, and nothing else is compared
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
  bool is_part = false;   // of the reference's tensor, whose other positions the candidate does not have here
  bool is_state = false;  // a cache, which only shortens the regions of later calls
  bool is_reordered = false;  // the candidate's layer lists its features in another order
};

struct Alignment {
  std::vector<RunPair> run_pairs;
  Matching matching;
  std::vector<Link> links;       // in the reference's order
  std::set<int64_t> after_fork;  // the reference's runs that follow one
  size_t unpaired_calls = 0;     // of the candidate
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
