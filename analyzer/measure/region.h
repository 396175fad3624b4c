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

  // Without the copies.
  std::vector<StepId> computing_steps(const Program& program) const;
};

struct Regions {
  Region reference;
  Region candidate;
  bool frontiers_agree = false;
  bool reads_unlinked_input = false;

  std::set<size_t> frontier_links() const;
};

using LinkSet = std::set<size_t>;

class RegionFinder {
 public:
  RegionFinder(const Pair& pair, const Alignment& alignment);

  // The regions grow past the `ignored` links.
  Regions around(size_t link, const LinkSet& ignored) const;

 private:
  struct Side {
    const Program* program = nullptr;
    NodeId Link::* end = nullptr;
    std::multimap<SnapshotId, size_t> links;
  };

  std::optional<size_t> holder(const Side& side, NodeId node, size_t link, const LinkSet& ignored,
                               const Region* other) const;
  Region grow(const Side& side, size_t link, const LinkSet& ignored, const Region* other) const;

  const Alignment& alignment_;
  Side reference_, candidate_;
  std::set<SnapshotId> inputs_;  // of the reference's runs
};

}  // namespace layerdiff
