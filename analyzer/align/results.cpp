// What both programs finally make of a run's outputs.
#include <ranges>

#include "analyzer/align/passes.h"

namespace layerdiff {
namespace {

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

// The result of one step of post-processing.
struct Result {
  StepId step = kNone;
  NodeId node = kNone;
  bool is_last = false;
  bool is_index = false;  // of the best scores
  bool is_taken = false;
  bool is_settled = false;  // compared, or with nothing to compare

  bool is_wanted() const { return !is_settled && (is_last || is_index); }
};

// Ranking scores instead of probabilities is no mistake, so of a ranking only the indices count.
std::vector<Result> results_of(const Program& program, std::span<const StepId> steps) {
  std::vector<Result> results;
  for (const StepId id : steps) {
    const Step& step = program.steps[id];
    const NodeId node = step.is(Op::kRanks) ? step.outputs.back() : step.result();
    const auto reads_it = [&](StepId child) {
      return std::ranges::any_of(program.steps[child].operands, [&](const Operand& in) {
        return program.identity(in.node) == program.identity(node);
      });
    };
    const bool is_last = step.children.empty();
    results.push_back({id, node, is_last,
                       step.is(Op::kRanks) && !program.is_float(node) &&
                           (is_last || std::ranges::any_of(step.children, reads_it))});
  }
  return results;
}

// Another checksum is no mistake either, and neither is a flag that ends a loop.
bool is_lone(const Program& program, NodeId node) {
  return program.numel(node) == 1 && (program.is_float(node) || program.dtype(node) == DType::kBool);
}

// Whether the program goes on from it, by one way only, to a last result of its shape and dtype.
bool is_on_the_way(const Program& program, const Result& result) {
  StepId id = result.step;
  const auto is_alike = [&](NodeId node) {
    return program.shape(node) == program.shape(result.node) &&
           (program.dtype(node) == program.dtype(result.node) ||
            program.dtype(node) == program.dtype(last_form(program, result.step)));
  };
  while (program.steps[id].children.size() == 1 && is_alike(program.result(program.steps[id].children[0])))
    id = program.steps[id].children[0];
  return id != result.step && program.steps[id].children.empty() && program.numel(result.node) > 1 &&
         !program.steps[id].is(Op::kRanks);
}

// What a step takes its rows from, past earlier selections.
NodeId table_of(const Program& program, StepId id) {
  NodeId table = kNone;
  for (; id != kNone && program.steps[id].is(Op::kTakesRows) && !program.steps[id].operands.empty();
       id = program.origin(table))
    table = program.steps[id].operands[0].node;
  return table;
}

bool is_last_selection(const Program& program, StepId id) {
  const auto selects = [&](StepId step) { return program.steps[step].is(Op::kTakesRows); };
  const auto is_afterwards = [&](StepId step) {
    return program.steps[step].run() == program.steps[id].run();
  };
  const auto goes_on = [&](StepId step) { return selects(step) || !is_afterwards(step); };
  return selects(id) && std::ranges::none_of(reach(program, {id}, &Step::children, is_afterwards), goes_on);
}

class ResultPairing {
 public:
  ResultPairing(Pair& pair, const Matching& matching, const RunPair& run_pair, std::span<const StepId> steps,
                const std::vector<StepId>& ends)
      : pair_(pair),
        matching_(matching),
        run_pair_(run_pair),
        steps_(steps),
        wanted_(results_of(pair.reference, steps)),
        offered_(results_of(pair.candidate, candidate_steps(ends))) {}

  Results solve() && {
    // What feeds a later run is judged there.
    std::set<StepId> feeding;
    for (Result& wanted : wanted_ | std::views::reverse) {
      const auto feeds = [&](StepId child) {
        return feeding.contains(child) || reference_.steps[child].run() != kNoRun;
      };
      if (std::ranges::none_of(reference_.steps[wanted.step].children, feeds)) continue;
      feeding.insert(wanted.step);
      wanted.is_index = false;
    }
    for (Result& wanted : wanted_) {
      const StepId counterpart = matching_.candidate_of(wanted.step);
      const auto offered = std::ranges::find(offered_, counterpart, &Result::step);
      // A like step may be only the start of the candidate's answer, as exp is of a softmax.
      const bool is_doubtful =
          offered != offered_.end() && !offered->is_last &&
          (!is_same_family(reference_.steps[wanted.step], candidate_.steps[counterpart]) ||
           (wanted.is_last && is_on_the_way(candidate_, *offered)));
      wanted.is_settled = counterpart != kNone && !is_doubtful;
      if (offered != offered_.end()) offered->is_settled = wanted.is_last || wanted.is_index;
    }
    pair_where([&](const Result& a, const Result& b) {
      const bool may_end_here = !a.is_settled && (a.is_wanted() || b.is_wanted()) &&
                                !is_on_the_way(reference_, a) && !is_on_the_way(candidate_, b);
      return may_end_here ? if_equal(a, b) : std::nullopt;
    });
    pair_where([&](const Result& a, const Result& b) { return if_same_rows_are_due(a, b); });
    for (const bool indices : {true, false}) {
      pair_where([&](const Result& a, const Result& b) {
        return (!indices || (a.is_index && b.is_index)) && may_be_held_together(a, b) ? fitted(a, b)
                                                                                      : std::nullopt;
      });
    }
    link_last_forms();
    find_last_like_steps();
    const auto is_left = [](const Result& result) { return result.is_last && !result.is_settled; };
    results_.part_ways = std::ranges::any_of(wanted_,
                                             [&](const Result& a) {
                                               return is_left(a) && matching_.candidate_of(a.step) == kNone;
                                             }) ||
                         std::ranges::any_of(offered_, is_left);
    return std::move(results_);
  }

 private:
  bool is_afterwards(StepId reference_step) const {
    return std::ranges::binary_search(steps_, reference_step);
  }

  std::vector<StepId> candidate_steps(const std::vector<StepId>& ends) const {
    const auto follows = [&](StepId id) {
      const StepId counterpart = matching_.reference_of(id);
      return may_follow(candidate_, run_pair_, id) && (counterpart == kNone || is_afterwards(counterpart));
    };
    std::vector<StepId> steps = reach(candidate_, ends, &Step::children, follows);
    std::ranges::sort(steps);
    std::vector<StepId> own;
    // What also takes a later run's results is that run's.
    const auto is_known = [&](StepId parent) {
      return parent < run_pair_.end || !candidate_.steps[parent].follows_layer ||
             std::ranges::binary_search(own, parent);
    };
    for (const StepId id : steps) {
      if (follows(id) && std::ranges::all_of(candidate_.steps[id].parents, is_known)) own.push_back(id);
    }
    return own;
  }

  void pair_where(const auto& arranged_if_due) {
    for (Result& wanted : wanted_) {
      for (auto offered = offered_.begin(); offered != offered_.end() && !wanted.is_taken; ++offered) {
        const std::optional<Arranged> both =
            offered->is_taken ? std::nullopt : arranged_if_due(wanted, *offered);
        if (!both) continue;
        results_.links.push_back({.reference = both->reference,
                                  .candidate = both->candidate,
                                  .role = LinkRole::kAfterwards,
                                  .primary = matching_.candidate_of(wanted.step) == kNone,
                                  .is_part = both->is_part});
        wanted.is_taken = wanted.is_settled = offered->is_taken = offered->is_settled = true;
      }
    }
  }

  // Empty unless they have one shape and kind of dtype.
  std::optional<Arranged> fitted(const Result& a, const Result& b) const {
    if (is_lone(reference_, a.node) || is_lone(candidate_, b.node)) return std::nullopt;
    const auto have_one_kind = [&](const Arranged& both) {
      const auto kind = [](DType dtype) {
        return std::tuple(is_inexact(dtype), is_complex(dtype), dtype == DType::kBool);
      };
      return kind(reference_.dtype(both.reference)) == kind(candidate_.dtype(both.candidate));
    };
    const auto are_alike = [&](const Arranged& both) {
      return have_one_kind(both) &&
             squeezed(reference_.shape(both.reference)) == squeezed(candidate_.shape(both.candidate));
    };
    if (const std::optional<Part>& part = run_pair_.part) {
      // The number of rows that are selected is no share of the whole.
      if (reference_.steps[a.step].is(Op::kTakesRows) || !have_one_kind({a.node, b.node}))
        return std::nullopt;
      if (reference_.numel(a.node) != candidate_.numel(b.node))
        return arrange_strictly(pair_, a.node, b.node, part);
      // Only the parts put together again answer to the whole.
      const auto joins = [](const Program& program, const std::vector<Result>& results) {
        return std::ranges::any_of(
            results, [&](const Result& result) { return program.steps[result.step].is(Op::kJoins); });
      };
      if (!part->is_last() ||
          !(part->of_reference ? joins(candidate_, offered_) : joins(reference_, wanted_)))
        return std::nullopt;
    }
    if (are_alike({a.node, b.node})) return Arranged{a.node, b.node};
    if (reference_.numel(a.node) != candidate_.numel(b.node) || a.is_index || b.is_index) return std::nullopt;
    const Arranged forms{last_form(reference_, a.step), last_form(candidate_, b.step)};
    return are_alike(forms) ? std::optional(forms) : std::nullopt;
  }

  std::optional<Arranged> if_equal(const Result& a, const Result& b) const {
    const auto both = fitted(a, b);
    return both && pair_.deviation(both->reference, both->candidate) <= kEqualInput ? both : std::nullopt;
  }

  bool may_be_held_together(const Result& a, const Result& b) const {
    if (!a.is_wanted() || !b.is_wanted() || !(a.is_last || b.is_last)) return false;
    // One that is matched already lacks only the reference's last steps.
    const StepId matched = matching_.reference_of(b.step);
    return matched == kNone ||
           (reference_.steps[matched].children.size() == 1 && candidate_.numel(b.node) > 1);
  }

  // Selecting rows of linked tensors is a like step however it is spelled, and whatever their number.
  std::optional<Arranged> if_same_rows_are_due(const Result& a, const Result& b) const {
    if (a.is_settled || b.is_settled || run_pair_.part || matching_.reference_of(b.step) != kNone ||
        !is_last_selection(reference_, a.step) || !is_last_selection(candidate_, b.step)) {
      return std::nullopt;
    }
    const NodeId wanted = table_of(reference_, a.step), offered = table_of(candidate_, b.step);
    if (wanted == kNone || offered == kNone ||
        squeezed(reference_.shape(wanted)) != squeezed(candidate_.shape(offered)))
      return std::nullopt;
    const StepId origin = candidate_.origin(offered);
    const bool are_linked = (origin != kNone && matching_.result_of(reference_.origin(wanted)) == origin &&
                             reference_.geometry(wanted).offset == candidate_.geometry(offered).offset) ||
                            pair_.deviation(wanted, offered) <= kEqualInput;
    return are_linked ? std::optional(Arranged{a.node, b.node}) : std::nullopt;
  }

  // Both programs may rearrange their last result, and must then do so alike.
  void link_last_forms() {
    std::vector<StepId> steps(steps_.begin(), steps_.end());
    for (const NamedNode& output : run_pair_.run->outputs) steps.push_back(reference_.origin(output.node));
    for (const StepId id : steps) {
      const StepId counterpart = matching_.result_of(id);
      if (counterpart == kNone || run_pair_.part || !reference_.steps[id].children.empty() ||
          reference_.steps[id].is(Op::kRanks))
        continue;
      const NodeId wanted = last_form(reference_, id), got = last_form(candidate_, counterpart);
      const Shape shape = squeezed(reference_.shape(wanted));
      if (shape == squeezed(candidate_.shape(got)) &&
          shape != squeezed(reference_.shape(reference_.result(id))))
        results_.links.push_back({wanted, got, 0, LinkRole::kAfterwards, false});
    }
  }

  // A later link speaks for an earlier one, and so does the run that a step feeds.
  void find_last_like_steps() {
    std::set<StepId> covered;
    for (const Result& wanted : wanted_ | std::views::reverse) {
      const bool is_like = matching_.candidate_of(wanted.step) != kNone;
      const bool is_spoken_for =
          wanted.is_taken || std::ranges::any_of(reference_.steps[wanted.step].children, [&](StepId child) {
            return covered.contains(child) || reference_.steps[child].run() != kNoRun;
          });
      if (is_like && !is_spoken_for) results_.last_like_steps.insert(wanted.step);
      if (is_like || is_spoken_for) covered.insert(wanted.step);
    }
  }

  Pair& pair_;
  const Program &reference_ = pair_.reference, &candidate_ = pair_.candidate;
  const Matching& matching_;
  const RunPair& run_pair_;
  std::span<const StepId> steps_;
  std::vector<Result> wanted_, offered_;
  Results results_;
};

}  // namespace

Results final_results(Pair& pair, const Matching& matching, const RunPair& run_pair,
                      std::span<const StepId> post_processing, const std::vector<StepId>& ends) {
  return ResultPairing(pair, matching, run_pair, post_processing, ends).solve();
}

}  // namespace layerdiff
