#include "analyzer/judge/healing.h"

#include <ranges>

namespace layerdiff {

// Takes the source away, and with it each later link that carries its difference.
class Pursuer {
 public:
  // Two differences may heal only together, as when both queries and keys are permuted.
  Pursuer(const Assessment& assessment, size_t source, bool with_others)
      : all_(assessment), links_(assessment.links), source_(source), with_others_(with_others) {
    const auto confirmed = all_.confirmed_by_kind_.find(all_.kind_of(source));
    is_routine_ =
        confirmed != all_.confirmed_by_kind_.end() && confirmed->second >= kConfirmedBeforeShortPursuit;
    replays_left_ = undoings_left_ = is_routine_ ? kShortPursuitBudget : kPursuitBudget;
  }

  Pursuit run() {
    if (is_final(source_)) return {};
    note_foreign_error(source_);
    pass(source_, recorded(source_));
    while (!pending_.empty()) {
      const size_t next = pending_.extract(pending_.begin()).value();
      if (all_.ignored_[next] || carried_.contains(next)) continue;
      const std::optional<Difference> difference = difference_at(next);
      if (!difference) continue;
      note_twin(next);
      if (is_final(next) ||
          (all_.dependents_[next].empty() && all_.unanswered_.contains(links_[next].run_pair)))
        return std::move(pursuit_);
      pass(next, *difference);
    }
    pursuit_.end = healed_at_.empty() ? Pursuit::kUnused : Pursuit::kHealed;
    return std::move(pursuit_);
  }

  std::optional<size_t> twin() const { return twin_; }
  bool is_worth_trying_alone() const { return met_others_ && !is_routine_; }

 private:
  struct Difference {
    double relative = 0, absolute = 0;
    // Behind either, agreement says nothing.
    bool has_jumped = false;  // through a discontinuous step
    bool has_faded = false;   // among larger values
  };

  bool is_final(size_t link) const {
    return links_[link].is_obliged || all_.alignment.run_pairs[links_[link].run_pair].forks;
  }

  Difference recorded(size_t link) const {
    const std::optional<Metrics>& metrics = all_.metrics(link);
    if (!metrics || std::isinf(metrics->deviation)) return {INFINITY, INFINITY};
    return {metrics->deviation, metrics->max_abs};
  }

  void pass(size_t link, Difference difference) {
    carried_[link] = difference;
    pursuit_.passed.insert(link);
    for (const size_t later : all_.dependents_[link]) {
      // The candidate may take its branches in another order, so that a replay took this link as given.
      if (later <= replayed_to_) shared_ = {};
      healed_at_.erase(later);
      pending_.insert(later);
    }
  }

  // Whether it differs, or carries on from a link that does, and that has yet to be settled.
  bool is_other_suspect(size_t link) {
    if (!with_others_ || all_.depths_[link] < all_.depths_[source_] || healed_at_.contains(link))
      return false;
    const auto [known, is_new] = suspects_.try_emplace(link, all_.is_unsettled(link));
    if (is_new && !known->second &&
        recorded(link).relative > output_allowance(all_.judgement(link).precision)) {
      known->second = std::ranges::any_of(all_.inputs_[link], [&](size_t earlier) {
        return !carried_.contains(earlier) && !all_.ignored_[earlier] && is_other_suspect(earlier);
      });
    }
    met_others_ |= known->second;
    return known->second;
  }

  bool is_taken_away(size_t link) {
    return all_.ignored_[link] || carried_.contains(link) || is_other_suspect(link);
  }

  void note_foreign_error(size_t link) {
    for (const size_t earlier : all_.inputs_[link]) {
      if (!is_taken_away(earlier)) foreign_ = std::max(foreign_, recorded(earlier).relative);
    }
  }

  // Where the replays agree, the recorded values differ only by rounding and by what came from elsewhere.
  bool is_worth_replaying(size_t link, const Difference& entering) {
    const double off = recorded(link).relative;
    const Precision& precision = all_.judgement(link).precision;
    const double rounding = kernel_allowance(all_.candidate, {}, precision),
                 explained = rounding + kGrowth * foreign_;
    const bool drops = off * kSharpDrop < entering.relative && entering.relative > rounding;
    if (drops && off <= output_allowance(precision)) return true;
    const bool may_agree = drops || off <= explained, is_unsettled = all_.is_unsettled(link);
    const bool decides_verdict = all_.confirmed_.size() == all_.harmless_.size();
    if (may_agree && decides_verdict &&
        (is_unsettled || all_.worst_obligation_[links_[link].run_pair] <= explained))
      return true;
    size_t& left = is_unsettled ? undoings_left_ : replays_left_;
    // A ranking may flip on an error from elsewhere, however small.
    if (left == 0 || !(may_agree || is_unsettled || all_.judgement(link).has_jump)) return false;
    --left;
    return true;
  }

  // A softmax that one side leaves out changes no ranking.
  bool keeps_ranking() const {
    const Regions regions = all_.regions(source_);
    const auto squashes = [](const Program& program, const Region& region) {
      return std::ranges::all_of(region.computing_steps(program),
                                 [&](StepId id) { return program.steps[id].is(Op::kSquashes); });
    };
    return regions.reference.steps.size() + regions.candidate.steps.size() > 0 &&
           squashes(all_.reference, regions.reference) && squashes(all_.candidate, regions.candidate);
  }

  // Whether the difference goes through a discontinuous step in this region.
  bool crosses_jump(const Program& program, const Region& region) const {
    const std::vector<StepId> jumps = region.jumps(program);
    if (jumps.empty()) return false;
    std::set<SnapshotId> touched;
    for (const auto& [node, link] : region.frontier) {
      if (carried_.contains(link)) touched.insert(program.snapshot_id(node));
    }
    for (const StepId id : region.steps) {
      const Step& step = program.steps[id];
      if (std::ranges::none_of(step.operands, [&](const Operand& in) {
            return touched.contains(program.snapshot_id(in.node));
          }))
        continue;
      if (std::ranges::binary_search(jumps, id) && !(step.is(Op::kRanks) && keeps_ranking())) return true;
      for (const NodeId output : step.outputs) touched.insert(program.snapshot_id(output));
    }
    return false;
  }

  // Among larger values a difference shrinks only in proportion, until not even float64 shows it.
  static bool is_gone(const Difference& left, const Difference& entering, const Precision& precision,
                      double largest) {
    const double fraction = std::max(kHealedFraction, kReducedKernelEpsilons * precision.stored_epsilon);
    return left.relative <= fraction * std::min(entering.relative, 1.0) &&
           std::max(left.absolute, largest * Precision().epsilon) <= fraction * entering.absolute;
  }

  // The link has a mistake of its own, and the reference's replay of it is blind to the difference.
  bool makes_no_difference(size_t link, Trial& from_before, const Difference& entering) const {
    if (!all_.is_unsettled(link) || from_before.wanted() == nullptr) return false;
    Trial own(all_, link, all_.regions(link));
    if (own.wanted() == nullptr || !comparable(*own.wanted(), *from_before.wanted()) ||
        std::ranges::none_of(own.regions.reference.frontier | std::views::values,
                             [&](size_t held) { return carried_.contains(held); })) {
      return false;
    }
    const Metrics effect = measure(*from_before.wanted(), *own.wanted());
    return is_gone({effect.deviation, effect.max_abs}, entering, own.precision,
                   effect.tally.unmasked.max_reference);
  }

  // Empty if the difference does not get this far.
  std::optional<Difference> difference_at(size_t link) {
    Difference entering;
    for (const size_t earlier : all_.inputs_[link]) {
      const auto carried = carried_.find(earlier);
      if (carried == carried_.end()) continue;
      const auto& [relative, absolute, has_jumped, has_faded] = carried->second;
      entering = {std::max(entering.relative, relative), std::max(entering.absolute, absolute),
                  entering.has_jumped || has_jumped, entering.has_faded || has_faded};
    }
    note_foreign_error(link);
    Difference difference = recorded(link);
    const Judgement& own = all_.judgement(link);
    if (own.reads_unseen) {
      return difference.relative > kernel_allowance(all_.candidate, {}, own.precision)
                 ? std::optional(difference)
                 : std::nullopt;
    }
    difference.has_jumped = entering.has_jumped;
    difference.has_faded = entering.has_faded;
    if (own.has_jump && !difference.has_jumped && links_[source_].role != LinkRole::kAfterwards) {
      const Regions regions = all_.regions(link);
      difference.has_jumped =
          crosses_jump(all_.reference, regions.reference) || crosses_jump(all_.candidate, regions.candidate);
    }
    // A link that differs of itself, and not from before the source, undoes what that did.
    const bool may_undo = all_.is_unsettled(link) && !entering.has_faded;
    if (difference.has_faded || (difference.has_jumped && !may_undo) || !is_worth_replaying(link, entering))
      return difference;

    const LinkFilter taken_away = [&](size_t other) { return is_taken_away(other); };
    Trial trial(all_, link, all_.finder_.around(link, taken_away), &shared_);
    Evidence evidence = all_.evidence_for(link, trial.regions, taken_away);
    evidence.needs_replay = true;
    const Judgement judgement = judge(trial, evidence);
    replayed_to_ = std::max(replayed_to_, link);
    if (judgement.status == Status::kDiffers && !difference.has_jumped &&
        makes_no_difference(link, trial, entering)) {
      healed_at_.insert(link);
      return std::nullopt;
    }
    if (judgement.status != Status::kAgrees || judgement.random) return difference;
    if (judgement.gap) difference = {judgement.excess, judgement.gap->absolute};
    const double largest = judgement.gap.value_or(Judgement::Gap()).largest_value;
    difference.has_faded = !may_undo && !is_gone(difference, entering, trial.precision, largest);
    if (difference.has_faded) return difference;
    healed_at_.insert(link);
    return std::nullopt;
  }

  bool ends_in_layer(size_t link) const {
    const StepId origin = all_.reference.origin(links_[link].reference);
    return links_[link].primary && origin != kNone && all_.reference.steps[origin].has_weights() &&
           all_.matching.candidate_of(origin) != kNone;
  }

  // Whether the source is a layer whose weight is the reference's in another order.
  bool is_shuffled() const {
    if (!ends_in_layer(source_)) return false;
    const StepId layer = all_.reference.origin(links_[source_].reference);
    const auto wanted = matrix_of(all_.reference, all_.reference.steps[layer]),
               offered = matrix_of(all_.candidate, all_.candidate.steps[all_.matching.candidate_of(layer)]);
    return wanted && offered && all_.pair.same_weight(wanted->node, offered->node) &&
           !all_.pair.equal_weights(wanted->node, offered->node, false) &&
           !all_.pair.equal_weights(wanted->node, offered->node, true);
  }

  // A second link that differs among the same unmatched steps, or in the layer that should undo an order.
  void note_twin(size_t link) {
    if (twin_ || carried_.size() > kPursuitBudget) return;
    const bool is_separate =
        beyond_layer_.contains(link) || (ends_in_layer(link) && !all_.has_unmatched_steps_[link]);
    const bool is_twin =
        all_.is_unsettled(link) && (is_shuffled() ? ends_in_layer(link) && !beyond_layer_.contains(link)
                                                  : !is_separate && (all_.has_unmatched_steps_[source_] ||
                                                                     all_.has_unmatched_steps_[link]));
    if (is_twin) {
      twin_ = link;
      pursuit_.no_pairs = pursuit_.passed;
    }
    if (is_separate || ends_in_layer(link))
      beyond_layer_.insert(all_.dependents_[link].begin(), all_.dependents_[link].end());
  }

  const Assessment& all_;
  const std::vector<Link>& links_;
  const size_t source_;
  const bool with_others_;
  bool is_routine_ = false, met_others_ = false;
  size_t replays_left_ = 0, undoings_left_ = 0, replayed_to_ = 0;
  double foreign_ = 0;  // the largest recorded error that has come in from other links
  Pursuit pursuit_;
  std::map<size_t, Difference> carried_;
  std::map<size_t, bool> suspects_;
  LinkSet pending_, healed_at_, beyond_layer_;
  std::optional<size_t> twin_;
  SharedResults shared_;
};

Pursuit pursue(const Assessment& assessment, size_t source) {
  Pursuer together(assessment, source, true);
  Pursuit pursuit = together.run();
  if (pursuit.end == Pursuit::kHealed) return pursuit;
  if (together.is_worth_trying_alone()) {
    if (Pursuit alone = Pursuer(assessment, source, false).run(); alone.end == Pursuit::kHealed) return alone;
  }
  if (const auto twin = together.twin(); twin && assessment.links[*twin].role == LinkRole::kInside) {
    if (Pursuit later = Pursuer(assessment, *twin, true).run(); later.end == Pursuit::kHealed)
      pursuit.no_pairs = std::move(later.passed);
  }
  return pursuit;
}

}  // namespace layerdiff
