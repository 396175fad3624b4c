#include "analyzer/judge/region.h"

#include <algorithm>

#include "analyzer/contract/generation.h"

namespace layerdiff {

std::vector<StepId> Region::computing_steps(const Program& program) const {
  std::vector<StepId> computing = steps;
  std::erase_if(computing, [&](StepId step) { return program.steps[step].is(Op::kCopies); });
  return computing;
}

std::vector<StepId> Region::jumps(const Program& program) const {
  std::vector<StepId> found;
  std::ranges::copy_if(steps, std::back_inserter(found), [&](StepId id) {
    const Step& step = program.steps[id];
    const auto is_float = [&](NodeId node) { return program.is_float(node); };
    // The values of topk or max move no further than their input; their indices do.
    const NodeId used = program.origin(result) == id ? result : step.outputs.back();
    const bool selects = step.is(Op::kSelects) || step.outputs.size() == 1;
    return std::ranges::any_of(step.operands, is_float, &Operand::node) &&
           (step.is(Op::kDiscontinuous) || (selects && !is_float(used)));
  });
  return found;
}

Region region_behind(const Program& program, std::vector<NodeId> nodes,
                     const std::function<bool(StepId)>& is_inside) {
  Region region{nodes.front()};
  std::set<StepId> steps;
  for (size_t next = 0; next < nodes.size(); ++next) {
    const auto writes = program.writes(nodes[next]);
    if (writes.empty() || steps.size() >= kSearchLimit ||
        !std::ranges::all_of(writes, is_inside, &Program::Write::step)) {
      region.leaves.insert(nodes[next]);
      continue;
    }
    for (const auto& [step, output] : writes) {
      if (steps.insert(step).second)
        std::ranges::transform(program.steps[step].operands, std::back_inserter(nodes), &Operand::node);
    }
  }
  region.steps.assign(steps.begin(), steps.end());
  return region;
}

std::set<size_t> Regions::frontier_links() const {
  std::set<size_t> links = unseen_sources.value_or(std::set<size_t>());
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
    for (Ends* side : {&reference_, &candidate_}) {
      side->links[side->program->snapshot_id(alignment.links[index].*side->end)].push_back(index);
    }
    const Link& link = alignment.links[index];
    if (!link.primary || pair.candidate.snapshot(link.candidate).base == 0) continue;
    pair.candidate.for_each_write(link.candidate, [&](Program::Write latest) {
      states_.try_emplace(latest.output, index);
      return false;
    });
  }
  for (const RunPair& run_pair : alignment.run_pairs) {
    for (const NamedNode& input : run_pair.run->inputs) {
      if (!is_fed_back(pair.reference, input.node)) inputs_.insert(pair.reference.snapshot_id(input.node));
    }
  }
}

// Walks back from one end of a link to the tensors that other links hold.
class RegionFinder::Growth {
 public:
  // `other` is the candidate's region, once that is known.
  Growth(const RegionFinder& finder, const Ends& side, size_t link, const LinkFilter& ignored,
         const Region* other)
      : finder_(finder),
        side_(side),
        program_(*side.program),
        links_(finder.alignment_.links),
        link_(link),
        ignored_(ignored),
        other_(other),
        region_{end(link)} {}

  Region run() {
    std::set<NodeId> seen;
    for (pending_ = {region_.result}; !pending_.empty();) {
      const NodeId node = pending_.back();
      pending_.pop_back();
      if (seen.insert(node).second && !hold(node) && !hold_in_pieces(node)) follow_writes(node);
    }
    region_.steps.assign(steps_.begin(), steps_.end());
    return std::move(region_);
  }

 private:
  bool is_reference() const { return other_ != nullptr; }
  NodeId end(size_t link) const { return links_[link].*side_.end; }
  const Geometry& geometry(size_t link) const { return program_.geometry(end(link)); }
  bool is_of_same_run(const Link& a, const Link& b) const {
    return finder_.alignment_.run_pairs[a.run_pair].run == finder_.alignment_.run_pairs[b.run_pair].run;
  }
  bool is_in_use(size_t link) const {
    return is_reference() && other_->frontier.contains(links_[link].candidate);
  }

  // The links that may give values of this tensor's snapshot.
  std::vector<size_t> offers(NodeId node) const {
    const auto all = side_.links.find(program_.snapshot_id(node));
    if (all == side_.links.end()) return {};
    const Link& judged = links_[link_];
    const bool at_result = program_.snapshot_id(node) == program_.snapshot_id(region_.result);
    const auto last = std::ranges::upper_bound(all->second, judged.run_pair, {},
                                               [&](size_t index) { return links_[index].run_pair; });
    const auto first =
        is_reference() ? all->second.begin() : last - std::min(kLatestLinks, last - all->second.begin());
    std::vector<size_t> found;
    std::copy_if(first, last, std::back_inserter(found), [&](size_t index) {
      if (links_[index].is_state && links_[index].run_pair == judged.run_pair) return false;
      return index != link_ && !ignored_(index) &&
             (!at_result || (links_[index].primary && (!judged.primary || index < link_)));
    });
    return found;
  }

  bool hold(NodeId node) {
    std::optional<size_t> best;
    int best_rank = 0;
    for (const size_t index : offers(node)) {
      const bool exact = end(index) == node, primary = links_[index].primary;
      if (!exact && !(primary && covers(geometry(index), program_.geometry(node)))) continue;
      // A tensor has several links where one side has steps that the other lacks. The one in use is the one
      // whose other end the candidate's region reads.
      const int rank = 1 + 4 * int{exact && is_in_use(index)} + 2 * int{primary} + int{exact};
      if (rank > best_rank) std::tie(best, best_rank) = std::pair(index, rank);
    }
    if (best) region_.frontier[node] = *best;
    return best.has_value();
  }

  // Whether the candidate computes its part of a batch from that part alone, and not from other rows.
  bool is_self_contained() const {
    const Link& judged = links_[link_];
    const StepId begin = finder_.alignment_.run_pairs[judged.run_pair].begin;
    return is_reference() && judged.is_part && (other_->steps.empty() || other_->steps[0] >= begin) &&
           std::ranges::all_of(other_->frontier, [&](const auto& held) {
             return links_[held.second].run_pair == judged.run_pair;
           });
  }

  // Such as the blocks of a fused layer's result, or the used rows of a cache.
  bool hold_in_pieces(NodeId node) {
    const Link& judged = links_[link_];
    if (judged.primary && program_.snapshot_id(node) == program_.snapshot_id(region_.result)) return false;
    std::vector<size_t> parts;
    int64_t held = 0;
    for (const size_t index : offers(node)) {
      const Link& offer = links_[index];
      if (offer.is_part && offer.run_pair != judged.run_pair && is_of_same_run(offer, judged) &&
          is_self_contained())
        continue;
      const bool counts = offer.primary || (is_reference() && offer.is_part &&
                                            (is_in_use(index) || offer.run_pair < judged.run_pair));
      const int64_t shared = counts && !offer.misshapen
                                 ? shared_elements(geometry(index), program_.geometry(node)).value_or(0)
                                 : 0;
      if (shared > 0) parts.push_back(index);
      if (offer.primary) held += shared;
    }
    const bool is_whole = held >= stored_elements(program_.geometry(node));
    if (parts.empty() || (is_reference() && !is_whole && !judged.is_part)) return false;
    std::ranges::stable_partition(parts, [&](size_t index) { return links_[index].primary; });
    for (const size_t index : parts) region_.frontier[end(index)] = index;
    if (!is_reference()) {
      region_.frontier[node] = parts[0];  // the candidate's region starts from its own values anyway
      return true;
    }
    for (const size_t index : parts) region_.pieces[node].push_back(end(index));
    region_.is_partly_given |=
        !is_whole && !(finder_.alignment_.run_pairs[judged.run_pair].part && is_self_contained());
    return true;
  }

  // The link on a cache as it was after this write, which spares the walk through all the earlier ones.
  std::optional<size_t> earlier_state(NodeId written) const {
    const auto known = finder_.states_.find(written);
    if (is_reference() || known == finder_.states_.end() || ignored_(known->second) ||
        links_[known->second].run_pair >= links_[link_].run_pair) {
      return std::nullopt;
    }
    return known->second;
  }

  void follow_writes(NodeId node) {
    std::vector<NodeId> pieces;
    if (!is_reference() || !finder_.inputs_.contains(program_.snapshot_id(node))) {
      program_.for_each_write(node, [&](Program::Write write) {
        if (const auto state = earlier_state(write.output)) {
          region_.frontier[end(*state)] = *state;
          pieces.push_back(end(*state));
          return false;
        }
        pieces.push_back(write.output);
        if ((write.output == node || !hold(write.output)) && steps_.insert(write.step).second)
          add_operands(write.step);
        return true;
      });
    }
    if (pieces.empty()) region_.leaves.insert(node);
    if (pieces.size() > 1 || (pieces.size() == 1 && pieces[0] != node))
      region_.pieces[node].assign(pieces.rbegin(), pieces.rend());
  }

  void add_operands(StepId step) {
    std::ranges::copy(program_.steps[step].numbers, std::back_inserter(pending_));
    region_.reads_numbers |= !program_.steps[step].numbers.empty();
    for (const Operand& operand : program_.steps[step].operands) {
      if (operand.is_weight) {
        region_.weights.insert(operand.node);
      } else {
        pending_.push_back(operand.node);
      }
    }
  }

  const RegionFinder& finder_;
  const Ends& side_;
  const Program& program_;
  const std::vector<Link>& links_;
  size_t link_;
  const LinkFilter& ignored_;
  const Region* other_;
  Region region_;
  std::set<StepId> steps_;
  std::vector<NodeId> pending_;
};

std::optional<LinkSet> RegionFinder::unseen_sources(size_t link, const LinkFilter& ignored) const {
  const Program& reference = *reference_.program;
  const std::vector<Link>& links = alignment_.links;
  const NodeId result = links[link].reference;
  if (links[link].role != LinkRole::kOutput || reference.origin(result) != kNone ||
      reference.parameter(result) != nullptr || inputs_.contains(reference.identity(result))) {
    return std::nullopt;
  }
  const Run& run = *alignment_.run_pairs[links[link].run_pair].run;
  const auto is_inside = [&](StepId id) { return std::ranges::binary_search(run.steps, id); };
  LinkSet sources;
  for (const Link& other : std::ranges::equal_range(links, links[link].run_pair, {}, &Link::run_pair)) {
    const StepId origin = other.primary ? reference.origin(other.reference) : kNone;
    const auto index = static_cast<size_t>(&other - links.data());
    if (is_inside(origin) && std::ranges::none_of(reference.steps[origin].children, is_inside) &&
        !ignored(index))
      sources.insert(index);
  }
  return sources;
}

Regions RegionFinder::around(size_t link, const LinkFilter& ignored) const {
  Regions regions;
  regions.candidate = Growth(*this, candidate_, link, ignored, nullptr).run();
  regions.reference = Growth(*this, reference_, link, ignored, &regions.candidate).run();
  const Program &reference = *reference_.program, &candidate = *candidate_.program;
  std::set<SnapshotId> given, read;
  for (const auto& [node, held] : regions.reference.frontier) {
    given.insert(candidate.identity(alignment_.links[held].candidate));
  }
  for (const auto& [node, held] : regions.candidate.frontier) read.insert(candidate.identity(node));
  regions.frontiers_agree = given == read;
  regions.unseen_sources = unseen_sources(link, ignored);
  regions.reads_unlinked_input = std::ranges::any_of(
      regions.reference.leaves, [&](NodeId leaf) { return inputs_.contains(reference.snapshot_id(leaf)); });
  return regions;
}

}  // namespace layerdiff
