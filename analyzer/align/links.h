#pragma once

#include "analyzer/align/passes.h"

namespace layerdiff {

// Turns matched steps into links between tensors. Where no step matched, it links a run's inputs and outputs
// (run_edges.cpp), and its module outputs and state by value (value_links.cpp).
class LinkBuilder {
 public:
  LinkBuilder(Pair& pair, Alignment& alignment);

  void add_run(size_t index, const std::vector<StepId>& post_processing);
  void add_fork(size_t index, const Link& tokens);

 private:
  Link& add(Link link);
  Link& add(const Arranged& tensors, LinkRole role, bool primary);
  void link_step(StepId id, LinkRole role);
  bool is_midway(StepId id) const;
  void link_operands(StepId id, StepId counterpart, LinkRole role);
  std::optional<Arranged> arrange_for(StepId id, NodeId reference, NodeId candidate);

  void link_inputs();
  void link_outputs();
  NodeId announced_output(NodeId output, std::vector<NodeId>& offered);
  std::vector<NodeId> tensors_entering() const;
  bool is_cut_short() const;
  const Run* candidate_run_at(StepId step) const;

  void link_written_out(StepId id, LinkRole role);
  void link_module_outputs();
  void link_state();
  bool link_by_value(NodeId wanted, const std::vector<NodeId>& offered, double within, LinkRole role);
  Link* link_by_view(NodeId wanted, std::vector<NodeId> offered);
  std::vector<StepId> steps_downstream(NodeId wanted) const;
  std::vector<NodeId> tensors_downstream(NodeId wanted) const;
  std::vector<NodeId> tables_read() const;

  bool is_linked(NodeId node) const { return linked_.contains(pair_.reference.identity(node)); }
  bool is_input(NodeId node) const { return inputs_.contains(pair_.reference.identity(node)); }
  const RunPair& run_pair() const { return alignment_.run_pairs[run_pair_]; }

  Pair& pair_;
  Alignment& alignment_;
  size_t run_pair_ = 0;
  bool sides_exchanged_ = false;  // an image has width for height, and so has all that follows
  std::map<std::pair<NodeId, NodeId>, size_t> known_;
  std::unordered_map<SnapshotId, bool> linked_;  // in this run pair, and whether by a primary link
  std::set<SnapshotId> inputs_;
  std::multimap<int64_t, const ModuleCall*> calls_by_run_;
};

}  // namespace layerdiff
