#include "analyzer/align/alignment.h"

#include <algorithm>

#include <numeric>

#include "analyzer/align/links.h"
#include "analyzer/contract/generation.h"

namespace layerdiff {
namespace {

// The same steps are about to be matched again, for the next part of their tensors.
void release(const RunPair& done, const RunPair& next, std::span<const StepId> post_processing,
             Matching& matching) {
  if (next.run == done.run) {
    for (const StepId id : done.run->steps) matching.release_reference(id);
    for (const StepId id : post_processing) matching.release_reference(id);
  }
  if (next.candidate_entry == done.candidate_entry) {
    for (StepId id = done.begin; id < done.end; ++id) matching.release_candidate(id);
  }
}

void find_last_attention(const Program& reference, RunPair& run_pair) {
  const Run& run = *run_pair.run;
  run_pair.tokens = tokens_at(reference, token_lookup(reference, run));
  const auto is_scores = [&](const NamedNode& output) {
    return !is_nested(output.name) && scores_tokens(reference, run, output.node);
  };
  if (run_pair.tokens < 2 || std::ranges::none_of(run.outputs, is_scores)) return;
  for (const StepId id : run.steps) {
    if (reference.steps[id].is(Op::kAttention | Op::kSoftmax)) run_pair.last_attention = id;
  }
}

// Views that alignment adds are numbered after all else, so snapshots give the order.
void sort_links(const Program& reference, Alignment& alignment) {
  std::vector<size_t> order(alignment.links.size()), place(order.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t index) {
    const Link& link = alignment.links[index];
    const bool is_computed = reference.origin(link.reference) != kNone;
    return std::tuple(link.run_pair, reference.snapshot_id(link.reference), is_computed && !link.primary,
                      link.reference);
  });
  std::vector<Link> sorted;
  for (const size_t index : order) {
    place[index] = sorted.size();
    sorted.push_back(alignment.links[index]);
  }
  alignment.links = std::move(sorted);
  for (Obligation& obligation : alignment.obligations) {
    if (obligation.link) obligation.link = place[*obligation.link];
  }
}

}  // namespace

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
  if (!is_same_kind(left, right)) return pairs;
  const auto wanted = activations(pair.reference, reference);
  auto offered = activations(pair.candidate, candidate);
  // What the reference computes, the candidate may have stored.
  if (offered.size() < wanted.size() && !left.has_weights())
    offered = activations(pair.candidate, candidate, true);

  const auto affinity = [&](const Operand* a, const Operand* b) {
    const StepId writer = pair.reference.origin(a->node), origin = pair.candidate.origin(b->node);
    const bool is_alike = writer != kNone && origin != kNone &&
                          is_same_kind(pair.reference.steps[writer], pair.candidate.steps[origin]);
    return 2 * int{origin != kNone && matching.result_of(writer) == origin} + int{is_alike} +
           int{pair.reference.numel(a->node) == pair.candidate.numel(b->node)};
  };
  // Where the candidate's weights are undeclared, one of them can pass for an activation.
  if (wanted.size() == 1 && offered.size() > 1 && (left.has_weights() || left.is(Op::kCommutes))) {
    offered = {
        *std::ranges::max_element(offered, {}, [&](const Operand* b) { return affinity(wanted[0], b); })};
  }
  if (left.is(Op::kCommutes) && wanted.size() == 2 && offered.size() == 2 &&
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

Alignment align(Pair& pair, WeightPairs& weights, const std::vector<RunPair>& run_pairs) {
  Alignment alignment{{}, Matching(pair), {}};
  Matching& matching = alignment.matching;
  LinkBuilder links(pair, alignment, run_pairs);
  auto post_processing = post_processing_of(pair.reference);
  std::set<ModuleId> forked;
  for (const RunPair& offered : run_pairs) {
    if (offered.generation_step <= 0) forked.erase(offered.run->module);
    if (forked.contains(offered.run->module)) {
      alignment.after_fork.insert(offered.run->number);
      continue;
    }
    const size_t index = alignment.run_pairs.size();
    const std::vector<StepId>& afterwards = post_processing[offered.run->number];
    if (index > 0) release(alignment.run_pairs.back(), offered, afterwards, matching);
    RunPair& run_pair = alignment.run_pairs.emplace_back(offered);
    find_last_attention(pair.reference, run_pair);
    match_layers(pair, weights, run_pair, matching);
    match_steps_between(pair, run_pair, matching);
    if (const auto tokens = find_fork(pair, matching, run_pair)) {
      run_pair.forks = true;
      forked.insert(run_pair.run->module);
      links.add_fork(index, *tokens);
    } else {
      match_post_processing(pair, run_pair, afterwards, matching);
      links.add_run(index, afterwards);
    }
  }
  sort_links(pair.reference, alignment);
  return alignment;
}

}  // namespace layerdiff
