#pragma once

#include "analyzer/align/pair.h"

namespace layerdiff {

struct Arranged {
  NodeId reference = kNone;
  NodeId candidate = kNone;
};

// Views of the two tensors whose elements correspond, where the candidate orders its dimensions differently.
// With `allow_part`, also where it keeps only one position of the reference's, such as the last token.
Arranged arrange(Pair& pair, NodeId reference, NodeId candidate, bool allow_part);

// Every order of `rank` dimensions, the identity first. Only that one above rank 5.
std::vector<std::vector<size_t>> dimension_orders(size_t rank);

}  // namespace layerdiff
