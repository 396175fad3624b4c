#pragma once

#include <deque>

#include "analyzer/weights/pair.h"

namespace layerdiff {

// Finds the candidate's steps that read one of the reference's weights whole.
class WeightIndex {
 public:
  explicit WeightIndex(Pair& pair);

  // A tensor of the candidate, or all those with equal contents. Readers are in execution order.
  struct Entry {
    NodeId node = kNone;
    std::vector<StepId> readers;
    std::string name;
    int copies = 0;
    bool is_mapped = false;           // the user gave it its name
    const Entry* contents = nullptr;  // for a single tensor
  };
  using Entries = std::vector<const Entry*>;

  const Entries& with_contents(NodeId reference_weight);
  // Empty if the candidate uses the reference's names for other layers, as shifted indices do.
  Entries with_name(NodeId reference_weight) const;
  // One entry for each distinct contents.
  const std::deque<Entry>& entries() const { return contents_; }
  const Entry* entry_of(NodeId candidate_weight) const;
  // Whether these are the contents of one of the reference's weights, or share a block with one.
  bool is_known(const Entry* entry) const { return known_.contains(entry); }
  // The operands that are thus weights, and that the candidate's own graph takes for activations.
  std::vector<std::pair<StepId, NodeId>> undeclared_uses() const;

 protected:
  Pair& pair_;
  std::set<const Entry*> known_;

 private:
  struct SizeGroup {
    Entries entries;
    std::multimap<double, const Entry*> by_magnitude;  // filled on first use, since it reads them all
    std::set<DType> dtypes;
  };

  void add_reader(StepId step, NodeId node);
  Entries with_moments(NodeId reference_weight);
  Entries named_like(NodeId reference_weight) const;
  bool check_names(const std::set<NodeId>& reference_weights);

  std::deque<Entry> tensors_, contents_;
  std::map<std::vector<int64_t>, std::pair<Entry*, Entry*>> by_place_;
  std::unordered_map<NodeId, const Entry*> by_node_;
  std::map<int64_t, SizeGroup> by_size_;
  std::unordered_map<Hash, Entry*> by_hash_;
  std::multimap<std::string, const Entry*> by_name_;
  std::unordered_map<NodeId, Entries> found_;
  bool names_agree_ = false;
};

}  // namespace layerdiff
