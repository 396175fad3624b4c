// A close look at one tensor, or at two side by side.
#pragma once

#include "analyzer/show/source.h"
#include "analyzer/tensor/elements.h"
#include "analyzer/tensor/metrics.h"
#include "analyzer/tensor/slice.h"

namespace layerdiff {

constexpr int64_t kFirstValues = 8;

// The elements that are printed.
struct Excerpt {
  Array values;
  std::vector<IndexRange> ranges;  // that they take of the whole

  Shape index_in_whole(int64_t position) const;
};

struct Inspection {
  Item item;
  std::optional<Statistics> statistics;  // empty if its values were not recorded
  Shape shape;                           // that the indices are of
  Array first;                           // its first few values
  std::optional<Excerpt> excerpt;        // if a slice was asked for
};

struct SideBySide {
  std::optional<Inspection> reference, candidate;
  std::optional<Metrics> metrics;  // of the whole tensors, if their elements correspond
};

// Both throw Error for a slice that does not fit, or has too many values to print.
Inspection inspect(const Item& item, const std::optional<Slice>& slice);
SideBySide inspect(const ItemPair& pair, const std::optional<Slice>& slice);

struct OperatorLine {
  int64_t run = kNoRun;
  std::string module;
  std::string name;
  std::string call;
  std::string backward;  // the autograd node that runs it, if one does
};

// Of one process, or of a set of tensor files. One of the three is asked for.
struct Shown {
  const Program* program = nullptr;
  std::vector<Item> listed;
  std::vector<Inspection> inspected;
  std::optional<std::vector<OperatorLine>> operators;
};

struct ShownPairs {
  std::string reference, candidate;  // their paths
  std::vector<ItemPair> listed;
  std::vector<SideBySide> inspected;
};

}  // namespace layerdiff
