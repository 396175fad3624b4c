#include "analyzer/align/alignment.h"

#include <algorithm>

#include "analyzer/align/layers.h"
#include "analyzer/align/links.h"
#include "analyzer/align/runs.h"
#include "analyzer/align/steps.h"

namespace layerdiff {
namespace {

Alignment align_runs(Pair& pair, WeightIndex& weights, std::vector<RunPair> run_pairs) {
  Alignment alignment{std::move(run_pairs), Matching(pair), {}};
  for (const RunPair& run_pair : alignment.run_pairs) {
    alignment.matching.add(run_pair.reference_entry, run_pair.candidate_entry);
  }
  LinkBuilder links(pair, alignment);
  for (size_t index = 0; index < alignment.run_pairs.size(); ++index) {
    const RunPair& run_pair = alignment.run_pairs[index];
    match_layers(pair, weights, run_pair, alignment.matching);
    match_steps_between(pair, run_pair, alignment.matching);
    links.add_run(index, match_post_processing(pair, run_pair, alignment.matching));
  }
  std::ranges::stable_sort(alignment.links, {},
                           [](const Link& link) { return std::pair(link.run_pair, link.reference); });
  return alignment;
}

}  // namespace

bool is_scalar_constant(const Program& program, NodeId node) {
  return program.geometry(node).shape.empty() && program.origin(node) == kNone &&
         program.parameter(node) == nullptr;
}

std::vector<std::pair<const Operand*, const Operand*>> corresponding_operands(const Pair& pair,
                                                                              const Matching& matching,
                                                                              StepId reference,
                                                                              StepId candidate) {
  const auto activations = [](const Program& program, StepId step, bool or_weights = false) {
    std::vector<const Operand*> found;
    for (const Operand& operand : program.steps[step].operands) {
      if ((or_weights || !operand.is_weight) && !is_scalar_constant(program, operand.node))
        found.push_back(&operand);
    }
    return found;
  };
  const Step &left = pair.reference.steps[reference], &right = pair.candidate.steps[candidate];
  std::vector<std::pair<const Operand*, const Operand*>> pairs;
  if (left.kind->family != right.kind->family) return pairs;
  const auto wanted = activations(pair.reference, reference);
  auto offered = activations(pair.candidate, candidate);
  // What the reference computes, the candidate may have stored.
  if (offered.size() < wanted.size() && !left.has_weights())
    offered = activations(pair.candidate, candidate, true);

  const auto affinity = [&](const Operand* a, const Operand* b) {
    const StepId origin = pair.candidate.origin(b->node);
    return 2 * int{origin != kNone && matching.result_of(pair.reference.origin(a->node)) == origin} +
           int{pair.reference.numel(a->node) == pair.candidate.numel(b->node)};
  };
  // Where the candidate's weights are undeclared, one of them can pass for an activation.
  if (wanted.size() == 1 && offered.size() > 1 && (left.has_weights() || left.kind->commutes)) {
    offered = {
        *std::ranges::max_element(offered, {}, [&](const Operand* b) { return affinity(wanted[0], b); })};
  }
  if (left.kind->commutes && wanted.size() == 2 && offered.size() == 2 &&
      affinity(wanted[0], offered[1]) + affinity(wanted[1], offered[0]) >
          affinity(wanted[0], offered[0]) + affinity(wanted[1], offered[1])) {
    std::swap(offered[0], offered[1]);
  }
  for (size_t i = 0; i < wanted.size(); ++i) {
    const auto same_slot = std::ranges::find_if(offered, [&](const Operand* b) {
      return left.argument_name(*wanted[i]) == right.argument_name(*b) && wanted[i]->item == b->item;
    });
    if (wanted.size() == offered.size()) {
      pairs.emplace_back(wanted[i], offered[i]);
    } else if (same_slot != offered.end()) {
      pairs.emplace_back(wanted[i], *same_slot);
    }
  }
  return pairs;
}

std::vector<Alignment> align(Pair& pair) {
  WeightIndex weights(pair);
  RunPairing pairing = pair_runs(pair, weights);
  std::vector<Alignment> alignments;
  alignments.push_back(align_runs(pair, weights, std::move(pairing.first)));
  if (!pairing.repeated.empty()) alignments.push_back(align_runs(pair, weights, std::move(pairing.repeated)));
  return alignments;
}

}  // namespace layerdiff
