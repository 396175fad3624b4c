// The tokens that a decode step is fed.
#include "analyzer/align/passes.h"
#include "analyzer/contract/generation.h"
#include "analyzer/graph/ggml/opening.h"

namespace layerdiff {
namespace {

bool is_on_table(const Program& program, NodeId node, int64_t size) {
  const auto has_size = [&](NodeId view) {
    return program.snapshot(view).bytes == static_cast<uint64_t>(size) * info(program.dtype(view)).size;
  };
  const StepId origin = program.origin(node);
  return program.is_stored(node) && (has_size(node) || has_size(program.source(node)) ||
                                     (origin != kNone && !program.steps[origin].operands.empty() &&
                                      has_size(program.steps[origin].operands[0].node)));
}

// A program that has a tokenizer of its own may make another number of tokens. No position corresponds then.
std::optional<Link> prompt_of_other_length(const Pair& pair, const Matching& matching,
                                           const RunPair& run_pair) {
  const bool may_differ =
      ggml::is_runtimes(pair.candidate.trace) && run_pair.generation_step <= 0 && !run_pair.part;
  const StepId lookup = may_differ ? token_lookup(pair.reference, *run_pair.run) : kNone,
               counterpart = matching.candidate_of(lookup);
  if (counterpart == kNone) return std::nullopt;
  const NodeId wanted = indices_of(pair.reference, lookup), offered = indices_of(pair.candidate, counterpart);
  const Shape own = token_ids(pair.reference, wanted), other = token_ids(pair.candidate, offered);
  if (own.empty() || other.empty() || own.size() == other.size()) return std::nullopt;
  return Link{.reference = wanted,
              .candidate = offered,
              .role = LinkRole::kInput,
              .reference_reader = lookup,
              .candidate_reader = counterpart};
}

}  // namespace

NodeId viewed_rows(const Pair& pair, const Matching& matching, const RunPair& run_pair, StepId lookup) {
  const Program& candidate = pair.candidate;
  const Step& step = pair.reference.steps[lookup];
  if (!step.is(Op::kLookup) || !step.has_weights()) return kNone;
  const int64_t table = pair.reference.numel(main_weight(pair.reference, step));
  // Whatever reads the rows lies between the lookup's first layer and the one before that.
  std::vector<StepId> layers;
  const auto is_unmatched = [&](StepId id) { return matching.candidate_of(id) == kNone; };
  for (const StepId id : reach(pair.reference, {lookup}, &Step::children, is_unmatched)) {
    if (!is_unmatched(id)) layers.push_back(matching.candidate_of(id));
  }
  if (layers.empty()) return kNone;
  const auto is_free = [&](StepId id) {
    return matching.reference_of(id) == kNone && !candidate.steps[id].is_stored;
  };
  std::vector<StepId> readers = reach(candidate, {std::ranges::min(layers)}, &Step::parents, is_free);
  readers.push_back(std::ranges::min(layers));
  std::erase_if(readers,
                [&](StepId id) { return candidate.steps[id].is_stored || !admits(candidate, run_pair, id); });
  std::ranges::sort(readers);
  for (const StepId id : readers) {
    for (const Operand& operand : candidate.steps[id].operands) {
      if (candidate.numel(operand.node) < table && is_on_table(candidate, operand.node, table))
        return operand.node;
    }
  }
  return kNone;
}

std::optional<Link> find_fork(Pair& pair, const Matching& matching, const RunPair& run_pair) {
  if (auto prompt = prompt_of_other_length(pair, matching, run_pair)) return prompt;
  const StepId lookup = run_pair.generation_step > 0 ? token_lookup(pair.reference, *run_pair.run) : kNone;
  if (lookup == kNone) return std::nullopt;
  const StepId counterpart = matching.candidate_of(lookup);
  const bool is_step = counterpart != kNone && indices_of(pair.candidate, counterpart) != kNone;
  const NodeId wanted = is_step ? indices_of(pair.reference, lookup) : pair.reference.result(lookup);
  const NodeId offered =
      is_step ? indices_of(pair.candidate, counterpart) : viewed_rows(pair, matching, run_pair, lookup);
  if (offered == kNone || !pair.reference.has_values(wanted) || !pair.candidate.has_values(offered))
    return std::nullopt;
  const Arranged arranged = arrange(pair, wanted, offered, run_pair.part).value_or(Arranged{wanted, offered});
  if (pair.deviation(arranged.reference, arranged.candidate) <= kSameInput) return std::nullopt;
  const bool is_given = is_step && !is_fed_back(pair.reference, wanted);
  return Link{.reference = arranged.reference,
              .candidate = arranged.candidate,
              .role = is_given ? LinkRole::kInput : LinkRole::kInside,
              .primary = !is_step,
              .reference_reader = lookup,
              .candidate_reader = counterpart,
              .is_part = arranged.is_part};
}

}  // namespace layerdiff
