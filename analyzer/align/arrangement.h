#pragma once

#include "analyzer/align/alignment.h"

namespace layerdiff {

struct Arranged {
  NodeId reference = kNone;
  NodeId candidate = kNone;
  bool is_part = false;  // of the reference's tensor
};

// Views of the two tensors whose elements correspond, where the candidate orders its dimensions differently,
// or one side has only `part` of the other's tokens or samples. Empty if their sizes do not fit.
std::optional<Arranged> arrange(Pair& pair, NodeId reference, NodeId candidate,
                                const std::optional<Part>& part);
// Also where one side keeps a single position of the other's, such as the last token. Otherwise as they are.
Arranged arrange_or_last(Pair& pair, NodeId reference, NodeId candidate);

bool are_same_size(const Pair& pair, NodeId reference, NodeId candidate, const std::optional<Part>& part);

}  // namespace layerdiff
