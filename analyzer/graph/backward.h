#pragma once

#include "recorder/reader.h"

namespace layerdiff {

// Ties the backward pass to the forward one, by the numbers that autograd gives its nodes.
class BackwardTies {
 public:
  struct Tie {
    const Backward* node = nullptr;
    const Operator* forward = nullptr;  // null for a node that adds to a leaf's gradient
  };

  // Each event, in order. They have to outlive this.
  void add(const Event& event) {
    if (const auto* op = std::get_if<Operator>(&event)) {
      if (op->tracking.operands != 0 && !op->results.empty()) by_sequence_[op->tracking.sequence] = op;
    } else if (const auto* node = std::get_if<Backward>(&event)) {
      const auto later = by_sequence_.upper_bound(node->sequence);
      running_[node->thread] = {node, later == by_sequence_.begin() ? nullptr : std::prev(later)->second};
    }
  }

  // Of the node that the thread is running.
  Tie on(uint32_t thread) const {
    const auto found = running_.find(thread);
    return found == running_.end() ? Tie() : found->second;
  }

 private:
  std::map<uint64_t, const Operator*> by_sequence_;
  std::map<uint32_t, Tie> running_;
};

}  // namespace layerdiff
