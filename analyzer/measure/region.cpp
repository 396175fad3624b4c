#include "analyzer/measure/region.h"

#include <algorithm>
#include <ranges>

#include "analyzer/align/links.h"

namespace layerdiff {

std::vector<StepId> Region::computing_steps(const Program& program) const {
  std::vector<StepId> computing = steps;
  std::erase_if(computing, [&](StepId step) { return program.steps[step].kind->copies; });
  return computing;
}

std::set<size_t> Regions::frontier_links() const {
  std::set<size_t> links;
  for (const Region* region : {&reference, &candidate}) {
    for (const auto& [node, link] : region->frontier) links.insert(link);
  }
  return links;
}

RegionFinder::RegionFinder(const Pair& pair, const Alignment& alignment)
    : alignment_(alignment),
      reference_{&pair.reference, &Link::reference, {}},
      candidate_{&pair.candidate, &Link::candidate, {}} {
  for (size_t index = 0; index < alignment.links.size(); ++index) {
    for (Side* side : {&reference_, &candidate_}) {
      side->links.emplace(side->program->snapshot_id(alignment.links[index].*side->end), index);
    }
  }
  for (const RunPair& run_pair : alignment.run_pairs) {
    for (const NamedNode& input : run_pair.run->inputs) {
      if (!is_fed_back(pair.reference, input.node)) inputs_.insert(pair.reference.snapshot_id(input.node));
    }
  }
}

// The link that gives a tensor's values. `other` is the candidate's region, once that is known.
std::optional<size_t> RegionFinder::holder(const Side& side, NodeId node, size_t link, const LinkSet& ignored,
                                           const Region* other) const {
  const Link& judged = alignment_.links[link];
  const bool at_result = side.program->snapshot_id(node) == side.program->snapshot_id(judged.*side.end);
  std::optional<size_t> best;
  int best_rank = 0;
  const auto [first, last] = side.links.equal_range(side.program->snapshot_id(node));
  for (const auto& [snapshot, index] : std::ranges::subrange(first, last)) {
    const Link& offer = alignment_.links[index];
    const bool exact = offer.*side.end == node;
    if (index == link || ignored.contains(index) || offer.run_pair > judged.run_pair ||
        (at_result && !(offer.primary && (!judged.primary || index < link))) ||
        !(exact ||
          (offer.primary && covers(side.program->geometry(offer.*side.end), side.program->geometry(node))))) {
      continue;
    }
    // A tensor has several links where one side has steps that the other lacks. The one in use is the one
    // whose other end the candidate's region reads.
    const bool in_use = other != nullptr && other->frontier.contains(offer.candidate);
    const int rank = 1 + 4 * int{in_use && exact} + 2 * int{offer.primary} + int{exact};
    if (rank > best_rank) std::tie(best, best_rank) = std::pair(index, rank);
  }
  return best;
}

Region RegionFinder::grow(const Side& side, size_t link, const LinkSet& ignored, const Region* other) const {
  const Program& program = *side.program;
  Region region{alignment_.links[link].*side.end};
  std::set<StepId> steps;
  std::set<NodeId> seen;
  const auto is_held = [&](NodeId node) {
    const auto held = holder(side, node, link, ignored, other);
    if (held) region.frontier[node] = *held;
    return held.has_value();
  };
  for (std::vector<NodeId> pending{region.result}; !pending.empty();) {
    const NodeId node = pending.back();
    pending.pop_back();
    if (!seen.insert(node).second || is_held(node)) continue;
    const auto writes = program.writes(node);
    if (writes.empty() || (&side == &reference_ && inputs_.contains(program.snapshot_id(node)))) {
      region.leaves.insert(node);
      continue;
    }
    for (const auto& [step, output] : writes) {
      if ((output != node && is_held(output)) || !steps.insert(step).second) continue;
      for (const Operand& operand : program.steps[step].operands) {
        if (operand.is_weight) {
          region.weights.insert(operand.node);
        } else {
          pending.push_back(operand.node);
        }
      }
    }
  }
  region.steps.assign(steps.begin(), steps.end());
  return region;
}

Regions RegionFinder::around(size_t link, const LinkSet& ignored) const {
  Regions regions;
  regions.candidate = grow(candidate_, link, ignored, nullptr);
  regions.reference = grow(reference_, link, ignored, &regions.candidate);
  const Program &reference = *reference_.program, &candidate = *candidate_.program;
  std::set<SnapshotId> given, read;
  for (const auto& [node, held] : regions.reference.frontier) {
    given.insert(candidate.snapshot_id(candidate.source(alignment_.links[held].candidate)));
  }
  for (const auto& [node, held] : regions.candidate.frontier)
    read.insert(candidate.snapshot_id(candidate.source(node)));
  regions.frontiers_agree = given == read;
  regions.reads_unlinked_input = std::ranges::any_of(
      regions.reference.leaves, [&](NodeId leaf) { return inputs_.contains(reference.snapshot_id(leaf)); });
  return regions;
}

}  // namespace layerdiff
