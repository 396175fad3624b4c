// Compares the inputs of the reference's runs with those of the candidate's calls.
#pragma once

#include "analyzer/contract/entries.h"

namespace layerdiff {

class RunInputs {
 public:
  RunInputs(Pair& pair, const ModelRuns& model) : pair_(pair), model_(model) {}

  // Both take an index into the ModelRuns.
  NodeId of_run(size_t run) const;
  NodeId of_start(size_t start) const;

  bool are_same(size_t run, size_t start) const;
  // Where the smaller input lies along the first dimension of the larger: at `expected`, which is negative
  // for the end, or anywhere in a batch.
  std::optional<Part> part(size_t run, size_t start, int64_t expected) const;
  // Whether that dimension counts samples, of which one side may take only some.
  bool is_batch(size_t run, size_t start) const;

  bool run_looks_like_warm_up(size_t run) const;
  bool start_looks_like_warm_up(size_t start) const;

 private:
  Pair& pair_;
  const ModelRuns& model_;
};

}  // namespace layerdiff
