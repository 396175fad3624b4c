// The candidate's calls on an input that it has had before, or will have. A fuser changes results only after
// warm-up, and state may leak from one call to the next.
#include <algorithm>
#include <cmath>
#include <ranges>

#include "analyzer/contract/generation.h"
#include "analyzer/contract/model_pairing.h"

namespace layerdiff {
namespace {

// As training does, and batch norm's count of its batches.
bool changes_its_weights(const Program& program, StepId from) {
  std::set<uint64_t> storages;
  for (const Parameter* parameter : program.parameters)
    storages.insert(program.trace.snapshots[parameter->tensor.snapshot].storage);
  return std::any_of(program.steps.begin() + from, program.steps.end(), [&](const Step& step) {
    return storages.contains(program.snapshot(step.result()).storage) &&
           program.snapshot(step.result()).origin == SnapshotOrigin::kOperator;
  });
}

}  // namespace

bool ModelPairing::repeats_inputs(size_t original, size_t repeat) const {
  const Program& candidate = pair_.candidate;
  if (deviation_within(candidate, inputs_.of_start(original), inputs_.of_start(repeat)) != 0) return false;
  const Run *first = candidate_run(original), *second = candidate_run(repeat);
  if (first == nullptr || second == nullptr || !first->inputs_announced) {
    // A decoder's cache cannot be told from its other inputs here, and it may well see a token again.
    return !start(repeat).is(Op::kLookup) || candidate.numel(inputs_.of_start(repeat)) > 1;
  }
  return first != second && first->method == second->method &&
         std::ranges::equal(first->inputs, second->inputs, [&](const NamedNode& a, const NamedNode& b) {
           return deviation_within(candidate, a.node, b.node) == 0;
         });
}

// In plain tensor code, that of the last layer.
std::vector<NodeId> ModelPairing::results_of(size_t run, const Choice& choice) const {
  std::vector<NodeId> results;
  if (const Run* own = candidate_run(choice.start)) {
    std::ranges::transform(own->outputs, std::back_inserter(results), &NamedNode::node);
    return results;
  }
  const RunPair stretch = window(run, choice);
  for (StepId id = stretch.end; id-- > stretch.candidate_entry && results.empty();) {
    if (pair_.candidate.steps[id].has_weights() && admits(pair_.candidate, stretch, id))
      results.push_back(pair_.candidate.result(id));
  }
  return results;
}

void ModelPairing::pair_repeats(RunPairing& pairing) {
  const Program& candidate = pair_.candidate;
  const auto all_runs = std::views::iota(size_t{0}, runs_.size());
  if (std::ranges::count(taken_, false) == 0 ||
      std::ranges::any_of(all_runs, [&](size_t run) { return continues(run); }) ||
      changes_its_weights(pair_.reference, runs_[0].run->steps.front())) {
    return;
  }
  for (const size_t run : all_runs) {
    for (const Choice& choice : chosen_[run]) {
      const std::vector<NodeId> results = results_of(run, choice);
      std::optional<Choice> furthest;
      double largest = 0;
      bool is_repeated = false;
      const auto [low, high] =
          free_by_magnitude().equal_range(pair_.magnitude(candidate, inputs_.of_start(choice.start)));
      for (const size_t index : std::ranges::subrange(low, high) | std::views::values) {
        if (taken_[index] || !repeats_inputs(choice.start, index)) continue;
        take(run, index);
        is_repeated = true;
        pairing.repeating_runs.insert(start(index).run());
        const std::vector<NodeId> again = results_of(run, {index, choice.part});
        double off = results.empty() || again.size() != results.size() ? INFINITY : 0;
        for (size_t i = 0; i < results.size() && !std::isinf(off); ++i)
          off = std::max(off, deviation_within(candidate, results[i], again[i]));
        if (off > largest) std::tie(furthest, largest) = std::pair(Choice{index, choice.part}, off);
      }
      if (furthest) pairing.repeated.push_back(window(run, *furthest));
      pairing.exact_repeats += size_t{is_repeated && !furthest};
    }
  }
}

}  // namespace layerdiff
