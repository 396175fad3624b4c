#pragma once

#include "analyzer/align/alignment.h"

namespace layerdiff {

// The steps of one program that lie between a linked tensor and the nearest linked tensors before it.
struct Region {
  NodeId result = kNone;
  std::vector<StepId> steps;
  std::map<NodeId, size_t> frontier;  // with the link that holds each one's values
  std::set<NodeId> leaves;            // constants, and inputs with no link
  std::set<NodeId> weights;
  // Tensors made of several others, which are on the frontier or are results of steps. Oldest first.
  // What they leave out is as it was recorded.
  std::map<NodeId, std::vector<NodeId>> pieces;
  bool reads_numbers = false;    // that came out of item()
  bool is_partly_given = false;  // some of its input has no link, so it is the program's own

  // Without the copies.
  std::vector<StepId> computing_steps(const Program& program) const;
  // Those whose result can change by any amount, or not at all, with a small change in the floats they read.
  std::vector<StepId> jumps(const Program& program) const;
};

// The steps behind some tensors, back to those for which `is_inside` fails. It has leaves and no frontier.
Region region_behind(const Program& program, std::vector<NodeId> nodes,
                     const std::function<bool(StepId)>& is_inside);

struct Regions {
  Region reference;
  Region candidate;
  bool frontiers_agree = false;
  bool reads_unlinked_input = false;
  // For a result that the reference computes outside LibTorch: the links that nothing else is seen to read.
  std::optional<std::set<size_t>> unseen_sources;

  std::set<size_t> frontier_links() const;
};

using LinkSet = std::set<size_t>;
using LinkFilter = std::function<bool(size_t link)>;

class RegionFinder {
 public:
  RegionFinder(const Pair& pair, const Alignment& alignment);

  // The regions grow past the `ignored` links.
  Regions around(size_t link, const LinkFilter& ignored) const;

 private:
  struct Ends {
    const Program* program = nullptr;
    NodeId Link::* end = nullptr;
    std::unordered_map<SnapshotId, std::vector<size_t>> links;
  };
  class Growth;

  std::optional<LinkSet> unseen_sources(size_t link, const LinkFilter& ignored) const;

  const Alignment& alignment_;
  Ends reference_, candidate_;
  std::unordered_map<NodeId, size_t> states_;  // links on the candidate's caches, by their latest write
  std::set<SnapshotId> inputs_;                // of the reference's runs
};

}  // namespace layerdiff
