#include "analyzer/align/layers.h"

#include "analyzer/align/neighbourhood.h"
#include "analyzer/align/runs.h"

namespace layerdiff {
namespace {

// Evidence, strongest first. A trusted name outweighs all else, since the weights may be the mistake.
constexpr int kTrustedName = 32;
constexpr int kFollowsInDataflow = 8;
constexpr int kUniqueContents = 10;
constexpr int kSharedContents = 3;  // an all-ones norm is equal to many
constexpr int kSameFamily = 4;
constexpr int kSimilarResult = 2;
constexpr double kSimilar = 0.01;

class LayerMatcher {
 public:
  LayerMatcher(Pair& pair, WeightIndex& weights, const RunPair& run_pair, Matching& matching)
      : pair_(pair), weights_(weights), run_pair_(run_pair), matching_(matching) {}

  void match(StepId id) {
    const Step& step = pair_.reference.steps[id];
    const NodeId weight = main_weight(pair_.reference, step);
    const std::vector<StepId> ancestors = matched_ancestors(pair_, matching_, id);
    const StepId after = ancestors.empty() ? kNone : std::ranges::max(ancestors);
    std::map<StepId, int> scores;
    const auto credit = [&](const WeightIndex::Entries& entries, int points) {
      for (const auto* entry : entries) {
        if (const StepId reader = free_reader(*entry, step, after); reader != kNone) scores[reader] += points;
      }
    };
    if (weights_.names_agree()) credit(weights_.with_name(weight), kTrustedName);
    if (scores.size() != 1) {
      const WeightIndex::Entries& equal = weights_.with_contents(weight);
      credit(equal, equal.size() == 1 ? kUniqueContents : kSharedContents);
      credit_successors(step, weight, ancestors, scores);
    }

    StepId best = kNone;
    int best_score = 0;
    for (auto [other, score] : scores) {
      const Step& offered = pair_.candidate.steps[other];
      // Adding a table of positions as it is does not look anything up.
      if (step.kind->family == "embedding" && offered.kind->commutes) continue;
      score += kSameFamily * int{offered.kind->family == step.kind->family};
      if (scores.size() > 1 && pair_.dissimilarity(step.outputs[0], offered.outputs[0]) < kSimilar) {
        score += kSimilarResult;
      }
      if (score > best_score) std::tie(best, best_score) = std::pair(other, score);
    }
    // Equal contents that many layers share prove nothing without a place in the dataflow.
    if (best != kNone && (scores[best] > kSharedContents || ancestors.empty())) matching_.add(id, best);
  }

  void match_bias(StepId id) {
    const Step& step = pair_.reference.steps[id];
    const StepId counterpart = matching_.candidate_of(id);
    const Operand* bias = find_bias(step);
    if (bias == nullptr || counterpart == kNone || find_bias(pair_.candidate.steps[counterpart]) != nullptr)
      return;
    const std::vector<StepId>& readers = pair_.candidate.steps[counterpart].children;
    if (readers.size() != 1 || !is_free(readers[0])) return;
    const Step& next = pair_.candidate.steps[readers[0]];
    const auto is_bias = [&](const Operand& operand) {
      return pair_.candidate.origin(operand.node) == kNone &&
             pair_.candidate.numel(operand.node) == pair_.reference.numel(bias->node);
    };
    if (next.kind->family == "add" && std::ranges::any_of(next.operands, is_bias))
      matching_.add_bias(id, readers[0]);
  }

 private:
  bool is_free(StepId step) const {
    return matching_.reference_of(step) == kNone && admits(pair_.candidate, run_pair_, step);
  }

  // The next use of a weight. A branch that starts at the input may run before the entry layer.
  StepId free_reader(const WeightIndex::Entry& entry, const Step& wanted, StepId after) const {
    const auto& readers = entry.readers;
    const auto from = std::ranges::upper_bound(readers, after != kNone ? after : run_pair_.candidate_entry);
    StepId later = kNone;
    for (auto reader = from; reader != readers.end() && *reader < run_pair_.end && later == kNone; ++reader) {
      if (is_free(*reader)) later = *reader;
    }
    if (after != kNone || from == readers.begin() || !is_free(from[-1])) return later;
    const auto remoteness = [&](StepId step) {
      return std::pair(pair_.candidate.steps[step].kind->family != wanted.kind->family,
                       std::abs(step - run_pair_.candidate_entry));
    };
    return later != kNone && remoteness(later) < remoteness(from[-1]) ? later : from[-1];
  }

  // Layers that the candidate runs next on the same data. One of the same kind and size will do even if its
  // weights differ, unless they are another layer's and this layer's are nowhere: then this one is missing.
  void credit_successors(const Step& step, NodeId weight, const std::vector<StepId>& ancestors,
                         std::map<StepId, int>& scores) {
    const Program& candidate = pair_.candidate;
    const auto passes = [&](StepId id) {
      return is_free(id) &&
             (!candidate.steps[id].has_weights() || candidate.steps[id].kind->family != step.kind->family);
    };
    for (const StepId next : reach(candidate, ancestors, &Step::children, passes)) {
      const Step& offered = candidate.steps[next];
      const NodeId its_weight = main_weight(candidate, offered);
      const bool alike = offered.kind->family == step.kind->family && its_weight != kNone &&
                         candidate.numel(its_weight) == pair_.reference.numel(weight);
      if (is_free(next) && (scores.contains(next) || (alike && !weights_.is_spoken_for(its_weight, weight))))
        scores[next] += kFollowsInDataflow;
    }
  }

  Pair& pair_;
  WeightIndex& weights_;
  const RunPair& run_pair_;
  Matching& matching_;
};

}  // namespace

void match_layers(Pair& pair, WeightIndex& weights, const RunPair& run_pair, Matching& matching) {
  LayerMatcher matcher(pair, weights, run_pair, matching);
  for (const StepId id : run_pair.run->steps) {
    if (!pair.reference.steps[id].has_weights()) continue;
    if (matching.candidate_of(id) == kNone) matcher.match(id);
    matcher.match_bias(id);
  }
}

}  // namespace layerdiff
