#pragma once

#include "analyzer/contract/runs.h"

namespace layerdiff {

// The reference's runs that begin with one and the same layer, and the candidate's calls of that layer.
// So the candidate needs no run boundaries of its own.
struct ModelRuns {
  std::vector<RunPair> runs;  // with the reference's side filled in
  std::vector<StepId> starts;
};

std::vector<ModelRuns> find_model_runs(Pair& pair, WeightPairs& weights);

// How often a run calls the layer: more than once in a loop over time steps.
size_t count_uses(const Program& program, const Run& run, StepId layer);

// Compares the inputs of those runs with those of the candidate's.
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

 private:
  Pair& pair_;
  const ModelRuns& model_;
};

// Whether a model input is constant, or was made from zeros, ones or noise.
bool looks_like_warm_up(const Program& program, NodeId node);

}  // namespace layerdiff
