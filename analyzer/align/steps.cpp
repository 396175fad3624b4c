#include <ranges>

#include "analyzer/align/passes.h"

namespace layerdiff {
namespace {

class StepMatcher {
 public:
  StepMatcher(Pair& pair, const RunPair& run_pair, Matching& matching)
      : pair_(pair),
        run_pair_(run_pair),
        matching_(matching),
        meets_unseen_code_(!run_pair.entries_correspond ||
                           std::any_of(pair.candidate.steps.begin() + run_pair.candidate_entry,
                                       pair.candidate.steps.begin() + run_pair.end,
                                       std::mem_fn(&Step::follows_unseen_code))) {}

  // Among the readers of what this step's inputs are matched to. With `all_inputs`, each input that some
  // layer feeds must agree; otherwise one is enough.
  void forwards(StepId id, bool all_inputs) {
    const Step& step = pair_.reference.steps[id];
    if (step.is(Op::kCopies) || matching_.candidate_of(id) != kNone) return;
    std::vector<StepId> offers;
    for (const StepId parent : step.parents) {
      for (const StepId counterpart : matching_.results_of(parent)) {
        for (const StepId child : readers_in_window(counterpart)) {
          if (is_alike(id, child) && (!all_inputs || inputs_agree(id, child))) offers.push_back(child);
        }
      }
    }
    if (offers.empty() && !all_inputs) offers = beyond_unseen_code(id);
    if (offers.empty()) return;
    const auto misfit = [&](StepId offer) {
      const Step& other = pair_.candidate.steps[offer];
      const double unlike = pair_.dissimilarity(step.result(), other.result());
      return std::tuple(unlike > kCloseMoments, !same_view(step, other), unlike > kCloseMoments ? 0 : unlike,
                        offer);
    };
    const bool one_offer = std::ranges::min(offers) == std::ranges::max(offers);
    matching_.add(id, one_offer ? offers[0] : std::ranges::min(offers, {}, misfit));
  }

  // The steps that computed the inputs of a matched pair.
  void backwards(StepId id) {
    if (matching_.candidate_of(id) == kNone) return;
    for (const auto& [wanted, offered] :
         corresponding_operands(pair_, matching_, id, matching_.candidate_of(id))) {
      const StepId parent = pair_.reference.origin(wanted->node),
                   other = pair_.candidate.origin(offered->node);
      if (parent != kNone && other != kNone && matching_.candidate_of(parent) == kNone &&
          std::ranges::binary_search(run_pair_.run->steps, parent) && is_alike(parent, other)) {
        matching_.add(parent, other);
      }
    }
  }

  // Programs use a result in many ways, so only steps with equal shapes are taken to mean the same.
  void after_run(StepId id) {
    const Step& step = pair_.reference.steps[id];
    const auto matched = std::ranges::find_if(
        step.parents, [&](StepId parent) { return matching_.result_of(parent) != kNone; });
    if (matched == step.parents.end() || matching_.candidate_of(id) != kNone) return;
    const StepId counterpart = matching_.result_of(*matched);
    const std::vector<StepId>& readers = pair_.candidate.steps[counterpart].children;
    std::vector<StepId> offers;
    std::ranges::copy(readers | std::views::take(kSearchLimit), std::back_inserter(offers));
    std::erase_if(offers, [&](StepId offer) {
      const Step& other = pair_.candidate.steps[offer];
      const bool both_activations = step.is(Op::kSquashes) && other.is(Op::kSquashes);
      return !(both_activations || is_alike(id, offer)) || matching_.reference_of(offer) != kNone ||
             !may_follow(pair_.candidate, run_pair_, offer) || !inputs_agree(id, offer) ||
             !takes_like_share(id, offer);
    });
    if (offers.empty()) return;
    matching_.add(id, std::ranges::min(offers, {}, [&](StepId offer) {
                    return pair_.dissimilarity(step.result(), pair_.candidate.result(offer));
                  }));
  }

 private:
  // A fused kernel of the candidate's hides the steps in between.
  std::vector<StepId> beyond_unseen_code(StepId id) const {
    if (!meets_unseen_code_) return {};
    const std::vector<StepId> ancestors = matched_ancestors(pair_, matching_, id);
    std::vector<StepId> offers;
    for (const StepId ancestor : ancestors) {
      std::ranges::copy_if(readers_in_window(ancestor), std::back_inserter(offers),
                           [&](StepId child) { return pair_.candidate.steps[child].follows_unseen_code; });
    }
    if (ancestors.empty() && !run_pair_.entries_correspond) offers.push_back(run_pair_.candidate_entry);
    std::erase_if(offers, [&](StepId offer) { return !is_alike(id, offer) || !are_same_size(id, offer); });
    return offers;
  }

  // What is made of a whole batch is not what is made of each part of it.
  bool takes_like_share(StepId id, StepId offer) const {
    const Step &step = pair_.reference.steps[id], &other = pair_.candidate.steps[offer];
    const bool is_as_large = pair_.reference.numel(step.result()) == pair_.candidate.numel(other.result());
    if (!run_pair_.part) return is_as_large && same_view(step, other);
    const auto reads_rows = [&] {
      const NodeId wanted = step.operands[0].node, offered = other.operands[0].node;
      const auto rows = arrange_strictly(pair_, wanted, offered, run_pair_.part);
      return rows && pair_.deviation(rows->reference, rows->candidate) < kRecognisable;
    };
    return !is_as_large && !step.is(Op::kTakesRows) && are_same_size(id, offer) && !other.operands.empty() &&
           reads_rows();
  }

  bool are_same_size(StepId id, StepId offer) const {
    const NodeId wanted = pair_.reference.result(id), offered = pair_.candidate.result(offer);
    return layerdiff::are_same_size(pair_, wanted, offered, part_for(pair_, run_pair_, wanted, offered));
  }

  std::vector<StepId> readers_in_window(StepId step) const {
    const std::vector<StepId>& children = pair_.candidate.steps[step].children;
    std::vector<StepId> free;
    for (auto child = std::ranges::lower_bound(children, run_pair_.begin);
         child != children.end() && *child < run_pair_.end && free.size() < kSearchLimit; ++child) {
      if (matching_.reference_of(*child) == kNone) free.push_back(*child);
    }
    return free;
  }

  bool is_alike(StepId id, StepId offer) const {
    const Step &step = pair_.reference.steps[id], &other = pair_.candidate.steps[offer];
    if (matching_.reference_of(offer) != kNone || !is_same_family(step, other) ||
        (other.has_weights() && !step.has_weights() && step.is(Op::kProduct))) {
      return false;
    }
    // A wrong stride or size changes the shape. Arithmetic of another size is rather another decomposition.
    return are_same_size(id, offer) ||
           (step.has_weights() == other.has_weights() && step.operands.size() == other.operands.size() &&
            (step.operands.size() == 1 || sizes_differ_already(step)) && !step.is(Op::kProduct));
  }

  bool sizes_differ_already(const Step& step) const {
    return std::ranges::any_of(step.parents, [&](StepId parent) {
      const StepId other = matching_.result_of(parent);
      return other != kNone && matching_.shares_of(parent).empty() && !are_same_size(parent, other);
    });
  }

  bool inputs_agree(StepId id, StepId offer) const {
    const std::vector<StepId>& offered = pair_.candidate.steps[offer].parents;
    return std::ranges::all_of(pair_.reference.steps[id].parents, [&](StepId parent) {
      const std::vector<StepId> results = matching_.results_of(parent);
      return results.empty() ? matched_ancestors(pair_, matching_, parent).empty()
                             : std::ranges::find_first_of(offered, results) != offered.end();
    });
  }

  // Tells apart the readers of different chunks of one tensor.
  bool same_view(const Step& step, const Step& other) const {
    if (step.operands.empty() || other.operands.empty()) return true;
    // What is appended to a cache comes last.
    const auto chunk = [](const Step& of) {
      return (of.is(Op::kJoins) ? of.operands.back() : of.operands[0]).node;
    };
    const Geometry &a = pair_.reference.geometry(chunk(step)), &b = pair_.candidate.geometry(chunk(other));
    return a.offset == b.offset && a.numel() == b.numel();
  }

  Pair& pair_;
  const RunPair& run_pair_;
  Matching& matching_;
  bool meets_unseen_code_;
};

}  // namespace

void match_steps_between(Pair& pair, const RunPair& run_pair, Matching& matching) {
  StepMatcher matcher(pair, run_pair, matching);
  const std::vector<StepId>& steps = run_pair.run->steps;
  for (const bool all_inputs : {true, false}) {
    for (const StepId id : steps) matcher.forwards(id, all_inputs);
    for (const StepId id : steps | std::views::reverse) matcher.backwards(id);
  }
  drop_chance_matches(pair, run_pair, matching);
}

bool may_follow(const Program& candidate, const RunPair& run_pair, StepId step) {
  const Step& later = candidate.steps[step];
  return admits(candidate, run_pair, step) ||
         (step >= run_pair.end && later.run() == kNoRun && !later.has_weights());
}

void match_post_processing(Pair& pair, const RunPair& run_pair, std::span<const StepId> post_processing,
                           Matching& matching) {
  if (post_processing.empty()) return;
  StepMatcher matcher(pair, run_pair, matching);
  for (const StepId id : post_processing) matcher.after_run(id);
}

}  // namespace layerdiff
