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
  bool is_settled = false;       // by an earlier window, and here only for what it hands on to the next run
  // After a language model's last attention, the candidate may go on with the last of these tokens alone.
  StepId last_attention = kNone;
  int64_t tokens = 0;
};

// A run of the reference, or some of its samples, with no counterpart.
struct LoneRun {
  enum Reason : uint8_t {
    kMissing,
    kModelMissing,  // the candidate never calls its model
    kNotSelected,   // the candidate's recording left it out
    kExcused,       // it threw, warms up, or repeats a paired one
  };
  const Run* run = nullptr;
  Reason reason = kMissing;
  int64_t samples = 0;  // 0 for the whole run
};

struct RunPairing {
  std::vector<RunPair> first;  // has each sample of the reference at most once
  // Of the candidate's runs that repeat a paired one's inputs, the one whose results are furthest from its.
  std::vector<RunPair> repeated;
  size_t exact_repeats = 0;  // paired runs whose repeats all give the same bits
  std::vector<LoneRun> lone;
  std::set<int64_t> repeating_runs;  // of the candidate
  size_t unpaired_runs = 0;          // of the candidate, other than those
};

// Pairs runs by their inputs, and the rest by order. With `is_partial` the candidate may leave some out.
RunPairing pair_runs(Pair& pair, WeightPairs& weights, bool is_partial = false);

struct InStep {
  std::vector<RunPair> pairs;
  bool leaves_runs = false, leaves_calls = false;  // of the reference, and of the candidate
};

// Pairs the first runs of two excerpts one to one, for as long as they have like inputs or go on with a
// generation. With `resumes` the very first are known to be a pair.
InStep pair_in_step(Pair& pair, WeightPairs& weights, bool resumes);

// Whether a step of the candidate may be part of this run.
bool admits(const Program& candidate, const RunPair& run_pair, StepId step);

}  // namespace layerdiff
