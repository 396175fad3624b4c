#pragma once

#include "analyzer/align/alignment.h"

namespace layerdiff {

// Turns matched steps into links between tensors, and links a run's edges and module outputs by value
// where no step matched.
class LinkBuilder {
 public:
  LinkBuilder(Pair& pair, Alignment& alignment);

  void add_run(size_t index, const std::vector<StepId>& post_processing);

 private:
  Link& add(Link link);
  void link_step(StepId id, LinkRole role);
  void link_inputs();
  void link_outputs();
  void link_module_outputs();
  NodeId announced_output(NodeId output, std::vector<NodeId>& offered);
  bool link_by_value(NodeId wanted, const std::vector<NodeId>& offered, double within, LinkRole role);
  std::vector<NodeId> tensors_downstream(NodeId wanted) const;
  std::vector<NodeId> tensors_entering() const;
  bool is_linked(NodeId node) const {
    return linked_.contains(pair_.reference.snapshot_id(pair_.reference.source(node)));
  }
  bool is_input(NodeId node) const;
  bool is_cut_short() const;
  const Run* candidate_run_at(StepId step) const;
  const RunPair& run_pair() const { return alignment_.run_pairs[run_pair_]; }

  Pair& pair_;
  Alignment& alignment_;
  size_t run_pair_ = 0;
  bool sides_exchanged_ = false;  // an image has width for height, and so has all that follows
  std::map<std::pair<NodeId, NodeId>, size_t> known_;
  std::set<SnapshotId> linked_;  // of the reference, past copies
  std::set<SnapshotId> inputs_;
  std::multimap<int64_t, const Call*> calls_by_run_;
};

// Whether an input of a run was computed from an earlier run's results, as the next token is.
bool is_fed_back(const Program& program, NodeId input);

}  // namespace layerdiff
