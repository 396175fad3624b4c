// Where a port writes a computation out in its own way, two steps of one kind are often no counterparts.
#include "analyzer/align/passes.h"

namespace layerdiff {
namespace {

// The only reader of a result on both sides, as the residual addition is of a block's last layer.
bool is_sole_reader(const Pair& pair, const Matching& matching, StepId reference) {
  const Step& step = pair.reference.steps[reference];
  const Step& other = pair.candidate.steps[matching.candidate_of(reference)];
  return step.operands.size() == other.operands.size() &&
         std::ranges::any_of(step.parents, [&](StepId parent) {
           const StepId counterpart = matching.result_of(parent);
           return counterpart != kNone && pair.reference.steps[parent].children.size() == 1 &&
                  matching.shares_of(parent).empty() &&
                  pair.candidate.steps[counterpart].children == std::vector{matching.candidate_of(reference)};
         });
}

// One addition of a sum of three terms or more.
bool is_in_sum(const Program& program, StepId id) {
  const auto adds = [&](StepId step) { return program.steps[step].is(Op::kAdd); };
  const auto is_partial = [&](StepId step) {
    return adds(step) && program.steps[step].children.size() == 1 && adds(program.steps[step].children[0]);
  };
  return is_partial(id) || (adds(id) && std::ranges::any_of(program.steps[id].parents, is_partial));
}

bool sums_in_other_order(const Pair& pair, const Matching& matching, StepId reference) {
  const StepId counterpart = matching.candidate_of(reference);
  if (!is_in_sum(pair.reference, reference) || !is_in_sum(pair.candidate, counterpart)) return false;
  std::vector<StepId> terms;
  for (const StepId parent : pair.reference.steps[reference].parents)
    terms.push_back(matching.result_of(parent));
  return !std::ranges::is_permutation(terms, pair.candidate.steps[counterpart].parents);
}

// `counterpart` gives the reference's step for one of this side's, or kNone.
ptrdiff_t unmatched_around(const Pair& pair, const Matching& matching, const Program& program, StepId id,
                           const auto& counterpart) {
  const auto passes = [&](StepId step) {
    const StepId matched = counterpart(step);
    return program.steps[step].follows_layer && program.steps[step].run() == program.steps[id].run() &&
           (matched == kNone ||
            (!pair.reference.steps[matched].has_weights() && matching.candidate_of(matched) != kNone &&
             !is_sole_reader(pair, matching, matched)));
  };
  const auto is_left = [&](StepId step) { return counterpart(step) == kNone && passes(step); };
  return std::ranges::count_if(reach(program, {id}, &Step::parents, passes), is_left) +
         std::ranges::count_if(reach(program, {id}, &Step::children, passes), is_left);
}

}  // namespace

bool is_in_rewrite(const Pair& pair, const Matching& matching, StepId reference) {
  const auto if_matched = [&](StepId step) { return matching.candidate_of(step) == kNone ? kNone : step; };
  const auto reference_of = [&](StepId step) { return matching.reference_of(step); };
  return unmatched_around(pair, matching, pair.reference, reference, if_matched) +
             unmatched_around(pair, matching, pair.candidate, matching.candidate_of(reference),
                              reference_of) >
         kLeftByOneMistake;
}

void drop_chance_matches(Pair& pair, const RunPair& run_pair, Matching& matching) {
  for (const StepId id : run_pair.run->steps) {
    const Step& step = pair.reference.steps[id];
    const StepId counterpart = matching.candidate_of(id);
    if (counterpart == kNone || step.has_weights() || id == run_pair.reference_entry ||
        (computed_gain(pair.reference, step) != nullptr && pair.candidate.steps[counterpart].has_weights()) ||
        pair.candidate.steps[counterpart].follows_unseen_code ||
        (!sums_in_other_order(pair, matching, id) &&
         (is_sole_reader(pair, matching, id) || !is_in_rewrite(pair, matching, id)))) {
      continue;
    }
    const NodeId wanted = step.result(), offered = pair.candidate.result(counterpart);
    const double rounding =
        std::max(epsilon(pair.reference.dtype(wanted)), epsilon(pair.candidate.dtype(offered)));
    if (pair.dissimilarity(wanted, offered) > std::max(kSameInRewrite, rounding)) matching.remove(id);
  }
}

}  // namespace layerdiff
