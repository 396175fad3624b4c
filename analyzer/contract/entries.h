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
  RunInputs(Pair& pair, const ModelRuns& model, bool is_partial)
      : pair_(pair), model_(model), is_partial_(is_partial) {}

  // Both take an index into the ModelRuns.
  NodeId of_run(size_t run) const;
  NodeId of_start(size_t start) const;

  bool are_same(size_t run, size_t start) const;
  // A wrong input is most often the right one rescaled or rearranged.
  bool are_related(size_t run, size_t start) const;
  // Where the smaller input lies along the first dimension of the larger, or along its tokens: at `expected`,
  // which is negative for the end, or anywhere in a batch.
  std::optional<Part> part(size_t run, size_t start, int64_t expected) const;
  // The first rows of the larger input, if the smaller has the shape of some. Values play no part.
  std::optional<Part> fit(size_t run, size_t start) const;
  // Whether that dimension counts samples, of which one side may take only some.
  bool is_batch(size_t run, size_t start) const;

 private:
  Pair& pair_;
  const ModelRuns& model_;
  bool is_partial_;
};

// Warm-up runs on the first two kinds, or on what the program makes of them.
enum class InputKind : uint8_t { kConstant, kDrawn, kData };
InputKind input_kind(const Program& program, NodeId node);

}  // namespace layerdiff
