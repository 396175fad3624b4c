#pragma once

#include "analyzer/judge/precision.h"
#include "analyzer/judge/replay.h"

namespace layerdiff {

// What every judgement and hypothesis works with.
struct Bench {
  Pair& pair;
  const Alignment& alignment;
  LazyEngine& engine;
  const Program& reference = pair.reference;
  const Program& candidate = pair.candidate;
  const Matching& matching = alignment.matching;
  const std::vector<Link>& links = alignment.links;
};

// Results that trials of growing regions share.
struct SharedResults {
  StepResults reference;
  StepResults candidate;
};

struct Proof {
  enum Kind : uint8_t {
    kReproduced,  // a change to the reference gave the candidate's values
    kRepaired,    // a change to the candidate gave the reference's
    kObserved,    // the change needs no replay, or is the replay itself
  };
  Kind kind = kObserved;
  double residual = 0;  // the error that is left, or that was observed
};

// Some rows of a link's tensors, along one dimension.
struct RowRange {
  Shape whole;
  size_t dim = 0;
  int64_t first = 0, count = 0;
};

// Both sides of one link, replayed in float64 on the candidate's inputs. Any difference between the two
// replays is a difference in what the programs say, since no rounding is left in it.
class Trial : public Bench {
 public:
  Trial(const Bench& bench, size_t link_index, Regions link_regions, SharedResults* shared = nullptr);
  Trial(const Trial&) = delete;

  const size_t index;  // of the link
  const Link& link;
  const RunPair& run_pair = alignment.run_pairs[link.run_pair];
  const Regions regions;
  const std::vector<StepId> reference_steps;  // without copies
  const std::vector<StepId> candidate_steps;
  const Precision precision;

  // Set before anything is replayed, to take only these rows of the link and of what its regions read.
  std::optional<RowRange> rows;
  Tensor taken(const Program& side, NodeId node) const;

  // Each is null or empty if it cannot be had; obstacle() then says why.
  const Array* wanted();    // the reference's replay
  const Array* said();      // the candidate's replay
  const Array* recorded();  // what the candidate computed
  std::optional<Array> reference_with(const Changes& changes);
  std::optional<Array> candidate_with(const Changes& changes);
  // A tensor inside a region, as the unchanged replay has it.
  std::optional<Array> reference_value(NodeId node);
  std::optional<Array> candidate_value(NodeId node);
  // The same after changes, for which the steps after it need not run.
  std::optional<Array> candidate_value(NodeId node, const Changes& changes);
  // The reference's frontier, without the tensors that are part of another on it.
  std::vector<NodeId> whole_frontier() const;

  const std::optional<Obstacle>& obstacle() const { return obstacle_; }

  // The candidate's replay if there is one, and otherwise its recorded values.
  const Array* got();
  // The largest deviation of wanted() from got() that is no mistake.
  double allowance();
  // The largest deviation of recorded() from a replay that rounding explains.
  double rounding_allowance();
  double deviation_between(const Array& reference_result, const Array& candidate_result) const;

  // Empty unless the changes make the two sides agree.
  std::optional<Proof> reference_reproduces(const Changes& changes);
  std::optional<Proof> candidate_repaired(const Changes& changes);

  // Whether they leave the two sides in agreement, be it that these differed or not.
  bool agrees_with(Side side, const Changes& changes);
  // The changes that last made them agree.
  std::optional<std::pair<Side, Changes>> last_proved;

  // For hypotheses that hold for either side.
  const Program& program(Side side) const { return side == Side::kReference ? reference : candidate; }
  const Region& region(Side side) const {
    return side == Side::kReference ? regions.reference : regions.candidate;
  }
  const std::vector<StepId>& steps(Side side) const {
    return side == Side::kReference ? reference_steps : candidate_steps;
  }
  std::optional<Array> value(Side side, NodeId node) {
    return side == Side::kReference ? reference_value(node) : candidate_value(node);
  }
  std::optional<Proof> agrees_after(Side side, const Changes& changes) {
    return side == Side::kReference ? reference_reproduces(changes) : candidate_repaired(changes);
  }

  bool has_discontinuity() const;
  bool has_unmatched_steps() const;

 private:
  struct Replayed {
    Replay replay;
    StepResults own_results;
    StepResults* results = nullptr;
    std::map<NodeId, Array> inputs;
    std::optional<std::optional<Array>> result;
  };

  Array read_once(const Program& side, const Tensor& tensor);
  std::optional<Array> input(Replayed& side, NodeId node);
  std::optional<Array> run(Replayed& side, NodeId node, const Changes* changes);
  const Array* result(Replayed& side);
  double explained_limit();
  bool is_explained(double residual);
  bool shares_weights();

  const DType weight_precision_;
  Replayed reference_, candidate_;
  std::map<Tensor, Array> read_;  // the candidate's, from which both replays start
  std::optional<std::optional<Array>> recorded_;
  std::optional<double> allowance_, rounding_allowance_;
  std::optional<Obstacle> obstacle_;
};

}  // namespace layerdiff
