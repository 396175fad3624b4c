#pragma once

#include "analyzer/align/passes.h"

namespace layerdiff {

// Turns matched steps into links between tensors. It also links a run's inputs (input_links.cpp) and what it
// returns (returned.cpp), and by value its module outputs and state (value_links.cpp).
class LinkBuilder {
 public:
  LinkBuilder(Pair& pair, Alignment& alignment, const std::vector<RunPair>& run_pairs);

  void add_run(size_t index, std::span<const StepId> post_processing);
  void add_fork(size_t index, const Link& tokens);

 private:
  Link& add(Link link);
  Link& add(const Arranged& tensors, LinkRole role, bool primary);
  void link_step(StepId id, LinkRole role);
  bool is_midway(StepId id) const;
  bool has_folded_norm(StepId id) const;
  void link_operands(StepId id, StepId counterpart, LinkRole role);
  std::optional<Arranged> arrange_for(StepId id, NodeId reference, NodeId candidate);

  void link_inputs();
  std::vector<NodeId> tensors_entering() const;

  void oblige(Link& link, Obligation::Kind kind, const NamedNode& wanted);
  void link_outputs(std::span<const StepId> post_processing);
  bool is_cut_short() const;
  std::pair<std::vector<NamedNode>, bool> returned_by_candidate(std::span<const StepId> post_processing);
  std::vector<StepId> steps_related_to(NodeId output) const;
  std::vector<Counterpart> counterparts_in_call(const std::vector<NamedNode>& values);
  std::vector<Counterpart> counterparts_by_dataflow(const std::vector<NamedNode>& offered);
  void link_returned(const NamedNode& output, NodeId returned);
  bool link_in_its_part(const NamedNode& output);
  bool lacks_this_token(NodeId output, NodeId returned) const;

  void link_written_out(StepId id, LinkRole role);
  bool link_after_scaling_back(StepId id, LinkRole role);
  void link_recurrence(StepId id, LinkRole role);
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
  std::map<int64_t, std::set<StepId>>
      entries_in_call_;  // where the reference's runs start in each of the candidate's
};

}  // namespace layerdiff
