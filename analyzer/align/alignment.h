#pragma once

#include <set>

#include "analyzer/align/matching.h"
#include "analyzer/contract/obligations.h"
#include "analyzer/contract/runs.h"

namespace layerdiff {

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
  bool is_obliged = false;    // an obligation rests on it
};

struct Alignment {
  std::vector<RunPair> run_pairs;
  Matching matching;
  std::vector<Link> links;  // in the reference's order
  std::vector<Obligation> obligations;
  bool parts_ways = false;       // some post-processing has no counterpart
  std::set<int64_t> after_fork;  // the reference's runs that follow one
};

Alignment align(Pair& pair, WeightPairs& weights, const std::vector<RunPair>& run_pairs);

// Pairs of operands, one of each step, that play the same part. Weights are left out.
std::vector<std::pair<const Operand*, const Operand*>> corresponding_operands(const Pair& pair,
                                                                              const Matching& matching,
                                                                              StepId reference,
                                                                              StepId candidate);

}  // namespace layerdiff
