#pragma once

#include <deque>

#include "analyzer/align/pair.h"

namespace layerdiff {

// Finds the candidate's steps that read one of the reference's weights.
class WeightIndex {
 public:
  explicit WeightIndex(Pair& pair);

  // One tensor of the candidate, and its readers in execution order.
  struct Entry {
    NodeId node = kNone;
    std::string name;
    std::vector<StepId> readers;
  };
  using Entries = std::vector<const Entry*>;

  const Entries& with_contents(NodeId reference_weight);
  Entries with_name(NodeId reference_weight) const;
  // Whether a candidate's weight is the only copy of one of the reference's, other than `except`.
  bool is_spoken_for(NodeId candidate_weight, NodeId except);
  const std::deque<Entry>& entries() const { return entries_; }

  // False if the candidate uses the reference's names for other layers, as shifted indices do.
  bool names_agree() const { return names_agree_; }

 private:
  bool check_names();

  Pair& pair_;
  std::deque<Entry> entries_;
  std::multimap<int64_t, const Entry*> by_size_;
  std::multimap<Hash, const Entry*> by_hash_;
  std::multimap<std::string, const Entry*> by_name_;
  std::unordered_map<NodeId, Entries> found_;
  std::multimap<int64_t, NodeId> reference_by_size_;
  bool names_agree_ = false;
};

// The largest of a step's weights, which identifies it best.
NodeId main_weight(const Program& program, const Step& step);

}  // namespace layerdiff
