// The passes over one pair of runs, in the order in which they are made, and what they share.
#pragma once

#include "analyzer/align/alignment.h"

namespace layerdiff {

// Matches the steps that read weights: by name, by the weights' contents, and by place in the dataflow.
void match_layers(Pair& pair, WeightPairs& weights, const RunPair& run_pair, Matching& matching);

// Matches the steps with no weights by following dataflow out from the matched ones.
void match_steps_between(Pair& pair, const RunPair& run_pair, Matching& matching);

// Takes back the matches within rewrites that neither values nor dataflow bear out.
void drop_chance_matches(Pair& pair, const RunPair& run_pair, Matching& matching);

// The link between the tokens that a decode step is fed on each side, if they differ.
std::optional<Link> find_fork(Pair& pair, const Matching& matching, const RunPair& run_pair);

// Matches the steps in which both programs make the same of a run's results.
void match_post_processing(Pair& pair, const RunPair& run_pair, std::span<const StepId> post_processing,
                           Matching& matching);

// What both programs finally make of a run's outputs.
struct Results {
  std::vector<Link> links;           // where they get there by other steps
  std::set<StepId> last_like_steps;  // of the reference
  bool part_ways = false;            // some result has no counterpart
};
// `ends` are the steps that give the candidate's outputs.
Results final_results(Pair& pair, const Matching& matching, const RunPair& run_pair,
                      std::span<const StepId> post_processing, const std::vector<StepId>& ends);

// Whether a step of the candidate may work on this run's results, even if it does so after later runs.
bool may_follow(const Program& candidate, const RunPair& run_pair, StepId step);

// Whether a matched step lies among more unmatched ones than a single mistake would leave.
bool is_in_rewrite(const Pair& pair, const Matching& matching, StepId reference);

// What the candidate takes out of a table through views, as table[token] does, where the reference has this
// lookup. kNone if nothing.
NodeId viewed_rows(const Pair& pair, const Matching& matching, const RunPair& run_pair, StepId lookup);

// The candidate's counterparts of the nearest matched steps that feed a step of the reference.
inline std::vector<StepId> matched_ancestors(const Pair& pair, const Matching& matching, StepId step) {
  std::vector<StepId> counterparts;
  const auto unmatched = [&](StepId id) { return matching.candidate_of(id) == kNone; };
  for (const StepId ancestor : reach(pair.reference, {step}, &Step::parents, unmatched)) {
    if (!unmatched(ancestor))
      std::ranges::copy(matching.results_of(ancestor), std::back_inserter(counterparts));
  }
  return counterparts;
}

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
// For what a model returns, whose order of elements is no longer free: only `part` is cut out, and the last
// of `tokens` if one side has that alone. Empty if the shapes do not fit then.
std::optional<Arranged> arrange_strictly(Pair& pair, NodeId reference, NodeId candidate,
                                         const std::optional<Part>& part, int64_t tokens = 0);
// `part` of the larger side's first dimension, if that counts its samples. Otherwise as they are.
Arranged rows_of_batch(Pair& pair, NodeId reference, NodeId candidate, const std::optional<Part>& part);

// The run pair's, or else the last token, where the candidate may keep that alone and has just its size.
std::optional<Part> part_for(const Pair& pair, const RunPair& run_pair, NodeId reference, NodeId candidate);

bool are_same_size(const Pair& pair, NodeId reference, NodeId candidate, const std::optional<Part>& part);

// Whether two of the reference's layers read the same tensor, and so could be fused.
bool are_siblings(const Program& program, StepId a, StepId b);

// The linear layers that read the same tensor as this one, itself included.
std::vector<StepId> siblings_of(const Program& program, StepId id);

// How the features of a linear layer correspond to those of the candidate's step, and of the other free
// steps that read the same input. Empty if they correspond whole and in order, or not at all.
// A block whose contents are wrong gets the place that the others leave.
std::vector<Share> find_shares(Pair& pair, WeightPairs& weights, const Matching& matching, StepId reference,
                               StepId candidate);

}  // namespace layerdiff
