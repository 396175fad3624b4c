#pragma once

#include <cmath>

#include "analyzer/judge/trial.h"

namespace layerdiff {

enum class Status : uint8_t {
  kAgrees,     // whatever error it has is rounding, or was inherited
  kDiffers,    // a source of error
  kDropped,    // the two tensors are no counterparts after all, or their difference heals
  kUnchecked,  // its own error cannot be told
};

struct Judgement {
  Status status = Status::kUnchecked;
  double own_error = NAN;  // where a replay gave it
  double excess = 0;       // the deviation that was held against the allowance
  bool by_growth = false;
  bool kernel_at_fault = false;  // both sides say the same, and the candidate computed something else
  bool flipped = false;          // rounding decided a near tie the other way
  bool random = false;
  bool has_jump = false;       // a discontinuous step in either region
  bool reads_unseen = false;   // the reference computes it outside LibTorch
  bool rests_on_jump = false;  // the results agree after a discontinuous step, and what it reads does not
  std::optional<Obstacle> obstacle;
  std::optional<RowRange> slice;  // the first that differs, if it was judged in slices
  // Between the two replays, where the evidence asked for them.
  struct Gap {
    double absolute = 0, largest_value = 0;
  };
  std::optional<Gap> gap;
  Precision precision;  // of the whole trial
  // What each program asked for. Only where the two tensors are not identical.
  Precision reference_precision, candidate_precision;
};

// What is known of a link before it is judged.
struct Evidence {
  const Metrics* metrics = nullptr;  // null if the link is misshapen
  double inherited = 0;              // the largest deviation on the frontier
  bool after_shape_fault = false;
  bool needs_replay = false;  // even if the recorded values are close, since a difference may have faded
};

Judgement judge(Trial& trial, const Evidence& evidence);

// A model input, which is compared as it is: the two sides may prepare it by any means.
bool is_bare_input(const Trial& trial);

}  // namespace layerdiff
