// Follows a difference downstream, to see whether it reaches an obligation.
#pragma once

#include "analyzer/judge/assessment.h"

namespace layerdiff {

struct Pursuit {
  enum End : uint8_t {
    kReaches,
    kHealed,  // every path to an obligation crosses a link at which the two replays agree again
    kUnused,  // no path leads to one
  };
  End end = kReaches;
  LinkSet passed;  // links that carry the difference
  // Where the programs take different steps, and a later link there differs too: the false pairs.
  LinkSet no_pairs;
};

// Changes nothing.
Pursuit pursue(const Assessment& assessment, size_t source);

}  // namespace layerdiff
