#include "analyzer/align/passes.h"

namespace layerdiff {
namespace {

// Ranking scores instead of probabilities is no mistake, and neither is another checksum.
bool is_final_result(const Program& program, StepId id) {
  const Step& step = program.steps[id];
  const NodeId result = step.result();
  return step.children.empty() && program.is_float(result) && program.numel(result) > 1 &&
         !step.is(Op::kRanks);
}

// The last tensor that holds all of a step's result, after any views and copies.
NodeId last_form(const Program& program, StepId id) {
  const NodeId result = program.result(id);
  NodeId last = result;
  const auto consider = [&](NodeId written) {
    for (const NodeId node : program.nodes_on(program.snapshot_id(written))) {
      const bool made_by_program = node == written || program.viewed_in(node) != nullptr;
      if (made_by_program && program.numel(node) == program.numel(result)) last = std::max(last, node);
    }
  };
  consider(result);
  const auto end = std::min<StepId>(id + kSearchLimit, static_cast<StepId>(program.steps.size()));
  for (StepId copy = id + 1; copy < end; ++copy) {
    const NodeId copied = program.result(copy);
    if (program.steps[copy].is(Op::kCopies) && program.origin(copied) == id) consider(copied);
  }
  return last;
}

}  // namespace

std::vector<Link> final_results(Pair& pair, const Matching& matching, const RunPair& run_pair) {
  const Program &reference = pair.reference, &candidate = pair.candidate;
  std::vector<StepId> ends, counterparts;
  for (const NamedNode& output : run_pair.run->outputs) {
    const StepId origin = reference.origin(output.node);
    if (origin == kNone) continue;
    ends.push_back(origin);
    if (matching.result_of(origin) != kNone) counterparts.push_back(matching.result_of(origin));
  }
  const auto is_afterwards = [&](StepId id) {
    return reference.steps[id].run() == kNoRun && id > run_pair.run->steps.back();
  };
  const auto is_candidate_afterwards = [&](StepId id) {
    const StepId counterpart = matching.reference_of(id);
    return admits(candidate, run_pair, id) && (counterpart == kNone || is_afterwards(counterpart));
  };
  std::vector<StepId> offered = reach(candidate, counterparts, &Step::children, is_candidate_afterwards);
  std::erase_if(offered,
                [&](StepId id) { return !is_candidate_afterwards(id) || !is_final_result(candidate, id); });
  std::ranges::copy_if(reach(reference, ends, &Step::children, is_afterwards), std::back_inserter(ends),
                       is_afterwards);

  std::vector<Link> links;
  const auto shape_of = [](const Program& program, NodeId node) { return squeezed(program.shape(node)); };
  for (const StepId id : ends) {
    if (!is_final_result(reference, id)) continue;
    const NodeId result = reference.result(id);
    if (const StepId counterpart = matching.result_of(id); counterpart != kNone) {
      const NodeId wanted = last_form(reference, id), got = last_form(candidate, counterpart);
      const Shape shape = shape_of(reference, wanted);
      if (shape == shape_of(candidate, got) && shape != shape_of(reference, result)) {
        links.push_back({wanted, got, 0, LinkRole::kAfterwards, false});
      }
    } else if (is_afterwards(id)) {
      std::vector<StepId> alike = offered;
      std::erase_if(alike, [&](StepId other) {
        // One that is matched already lacks only the reference's last steps.
        const StepId matched = matching.reference_of(other);
        return (matched != kNone && reference.steps[matched].children.size() != 1) ||
               shape_of(candidate, candidate.result(other)) != shape_of(reference, result);
      });
      if (alike.size() == 1)
        links.push_back({result, candidate.result(alike[0]), 0, LinkRole::kAfterwards, true});
    }
  }
  return links;
}

}  // namespace layerdiff
