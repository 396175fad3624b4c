#include <climits>
#include <ranges>

#include "analyzer/explain/blame.h"

namespace layerdiff {
namespace {

// Empty unless the tensor is a model's result, or was computed from one.
std::optional<Occurrence> raw_read_of(const Assessment& assessment, const mistake::RawRead& read, NodeId node,
                                      StepId next_step) {
  const Program& candidate = assessment.candidate;
  const auto run_pairs = assessment.alignment.run_pairs | std::views::reverse;
  const auto latest = std::ranges::find_if(
      run_pairs, [&](const RunPair& run_pair) { return run_pair.candidate_entry < next_step; });
  const StepId origin = candidate.origin(node);
  if (origin == kNone || latest == run_pairs.end()) return std::nullopt;
  const auto is_free = [&](StepId id) { return assessment.matching.reference_of(id) == kNone; };
  if (is_free(origin) && std::ranges::all_of(reach(candidate, {origin}, &Step::parents, is_free), is_free))
    return std::nullopt;

  Occurrence occurrence{.order = {latest->run->number, INT_MAX}, .is_warning = true};
  occurrence.blame.place = place_of(assessment.reference, 0, latest->run->number);
  occurrence.blame.place.module = kOutputModule;
  occurrence.blame.candidate_site = read.site;
  occurrence.explanation = {Cause::kRawRead, read, read.is_seen ? std::optional(Proof()) : std::nullopt};
  const auto& [dtype, shape, strides, offset] = read.geometry;
  occurrence.explanation.tensors = {{dtype, shape, Geometry::contiguous(dtype, shape).strides},
                                    {dtype, shape, strides}};
  return occurrence;
}

// The untyped data_ptr() is inline, so all that shows of it is a result that nothing else reads.
std::vector<NodeId> unread_results(const Assessment& assessment) {
  const Program& candidate = assessment.candidate;
  std::map<SnapshotId, NodeId> results;
  for (const Link& link : assessment.links) {
    const StepId origin = link.is_obliged && !link.is_state ? candidate.origin(link.candidate) : kNone;
    if (origin == kNone) continue;
    // As the program itself last viewed it.
    const NodeId node = candidate.nodes_on(candidate.snapshot_id(link.candidate)).back();
    if (!candidate.geometry(node).is_contiguous()) results.emplace(candidate.snapshot_id(node), node);
  }
  const auto is_native = [](const Site& site) { return site.address != 0; };
  if (results.empty() || std::ranges::none_of(candidate.trace.sites, is_native)) return {};
  for (const Access& access : candidate.accesses) results.erase(candidate.snapshot_id(access.node));
  for (const Step& step : candidate.steps) {
    for (const Operand& operand : step.operands) results.erase(candidate.snapshot_id(operand.node));
  }
  const auto nodes = results | std::views::values;
  return {nodes.begin(), nodes.end()};
}

}  // namespace

std::vector<Occurrence> raw_reads(const Assessment& assessment) {
  const Program& candidate = assessment.candidate;
  std::vector<Occurrence> occurrences;
  const auto add = [&](NodeId node, SiteId site, StepId next_step, bool is_seen) {
    if (auto found = raw_read_of(assessment, {candidate.geometry(node), site, is_seen}, node, next_step))
      occurrences.push_back(std::move(*found));
  };
  for (const Access& access : candidate.accesses) {
    if (access.record->kind == AccessKind::kPointer)
      add(access.node, access.record->scope.site, access.next_step, true);
  }
  for (const NodeId node : unread_results(assessment)) {
    const StepId origin = candidate.origin(node);
    add(node, candidate.steps[origin].scope().site, origin + 1, false);
  }
  return occurrences;
}

}  // namespace layerdiff
