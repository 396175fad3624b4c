#pragma once

#include "analyzer/weights/weight_pairs.h"

namespace layerdiff {

// Where one side takes in one run what the other takes in several: `count` of its `total` tokens or samples.
struct Part {
  bool of_reference = true;
  int64_t first = 0;
  int64_t count = 0;
  int64_t total = 0;

  bool is_last() const { return first + count == total; }
};

// A run of the reference, and the stretch of the candidate that answers to it.
struct RunPair {
  const Run* run = nullptr;
  StepId reference_entry = kNone;  // the first layer, on each side
  StepId candidate_entry = kNone;
  StepId begin = 0;  // the candidate's steps that may belong to it
  StepId end = 0;
  bool entries_correspond = true;  // false where the candidate's first layer is not seen
  std::optional<Part> part;
  int64_t generation_step = -1;  // 0 for the prefill; -1 for a run that is no part of a generation
  bool forks = false;            // the two sides are fed different tokens, and nothing else is compared
};

struct RunPairing {
  std::vector<RunPair> first;  // has each of the reference's runs at most once
  // The last of the candidate's repeated runs on one input, since a fuser changes results only after warm-up.
  std::vector<RunPair> repeated;
  size_t unpaired_runs = 0;  // of the candidate
};

// Pairs runs by their inputs, and the rest by order.
RunPairing pair_runs(Pair& pair, WeightPairs& weights);

// Whether a step of the candidate may be part of this run.
bool admits(const Program& candidate, const RunPair& run_pair, StepId step);

}  // namespace layerdiff
