#include <climits>
#include <ranges>
#include <utility>

#include "analyzer/explain/blame.h"
#include "analyzer/explain/joint.h"
#include "analyzer/graph/ggml/opening.h"

namespace layerdiff {
namespace {

Explanation reduced_precision(const Judgement& judgement, const Metrics& metrics) {
  const Proof proof{Proof::kObserved, std::isnan(judgement.own_error) ? metrics.rel_l2 : judgement.own_error};
  const mistake::OtherPrecision other{judgement.reference_precision, judgement.candidate_precision};
  return spreading({Cause::kPrecision, other, proof});
}

// Whether the two sides' tokens scored closer to each other in the call before than the two sides are.
bool follows_near_tie(const Assessment& assessment, const Link& tokens) {
  const auto& links = assessment.links;
  const auto last_token = [](const Program& program, NodeId node) {
    const auto values = program.is_float(node) ? std::nullopt : readable_values(program, node);
    return values && numel(*values) > 0 ? std::optional(doubles(to_doubles(*values)).back()) : std::nullopt;
  };
  const auto wanted = last_token(assessment.reference, tokens.reference),
             got = last_token(assessment.candidate, tokens.candidate);
  for (size_t index = 0; index < links.size(); ++index) {
    const auto& metrics = assessment.metrics(index);
    if (links[index].run_pair + 1 != tokens.run_pair || links[index].role != LinkRole::kOutput || !metrics)
      continue;
    const auto logits = readable_values(assessment.reference, links[index].reference);
    if (!logits || logits->shape.empty() || logits->shape.back() < 2 || numel(*logits) == 0) continue;
    const Array numbers = to_doubles(*logits);
    const auto last_row = doubles(numbers).last(logits->shape.back());
    std::vector<double> best(last_row.begin(), last_row.end());
    std::ranges::partial_sort(best, best.begin() + 2, std::greater<>());
    const auto is_tied = [&](std::optional<double> token) {
      if (!token || wanted == got) return best[0] - best[1] <= 2 * metrics->max_abs;  // it is not known which
      return *token >= 0 && *token < static_cast<double>(best.size()) &&
             best[0] - last_row[static_cast<size_t>(*token)] <= 2 * metrics->max_abs;
    };
    if (metrics->max_abs > 0 && is_tied(wanted) && is_tied(got)) return true;
  }
  return false;
}

// Whether the step is in the region of another link of this call, and that one agrees.
bool serves_others(const Assessment& assessment, size_t link, StepId step) {
  const auto& links = assessment.links;
  const auto call = std::ranges::equal_range(links, links[link].run_pair, {}, &Link::run_pair);
  return std::ranges::any_of(call, [&](const Link& other) {
    const auto index = static_cast<size_t>(&other - links.data());
    return assessment.judgement(index).status == Status::kAgrees && !other.is_state &&
           std::ranges::binary_search(assessment.regions(index).reference.steps, step);
  });
}

// No later step undoes weights that are stale or were never loaded.
bool has_other_weights(const Explanation& explanation) {
  const auto* wrong = std::get_if<mistake::Weights>(&explanation.what);
  return wrong != nullptr && std::ranges::any_of(wrong->weights, [](const WeightRelation& weight) {
           return weight.kind == WeightRelation::kUnrelated || weight.kind == WeightRelation::kStale;
         });
}

Explanation by_chance(const mistake::Chance& chance) {
  if (chance.is_random) return spreading({Cause::kRandom, chance});
  return spreading({Cause::kNearTie, chance, chance.operators ? std::optional(Proof()) : std::nullopt});
}

// A layer's mistake also shows in its results that nothing uses, and another precision in all layers.
void join_harmless(std::vector<Occurrence>& occurrences) {
  const auto scope = [](const Occurrence& of) {
    return of.explanation.cause == Cause::kPrecision ? std::nullopt : std::optional(of.blame.place.module);
  };
  std::map<std::optional<std::string>, const Occurrence*> reaching;
  for (const Occurrence& occurrence : occurrences) {
    if (!occurrence.is_warning) reaching.emplace(scope(occurrence), &occurrence);
  }
  for (Occurrence& occurrence : occurrences) {
    const auto same = reaching.find(scope(occurrence));
    if (!occurrence.is_harmless || same == reaching.end()) continue;
    const std::optional<Witness> witness = occurrence.witness;
    occurrence = *same->second;
    occurrence.witness = witness;
    occurrence.order.second = INT_MAX;
  }
}

struct FindingCollector {
  const Assessment& assessment;
  const size_t number;  // of the assessment
  std::vector<Occurrence>& occurrences;
  const bool is_repeat = number > 0;
  const Program &reference = assessment.reference, &candidate = assessment.candidate;
  // For each module whose result differs, the occurrence and its run pair.
  std::map<ModuleId, std::pair<size_t, size_t>> first_in_generation;
  std::map<size_t, size_t> explained_by;  // for a link, the occurrence at an earlier one
  struct Explained {
    size_t link = 0, occurrence = 0;
    std::optional<std::pair<Side, Changes>> remedy;
  };
  std::optional<Explained> previous;
  int failed_joins = 0;  // in a row

  // Of two differences in a row, one may be a rewrite that the other keeps from healing.
  void join_with_previous(Explained latest) {
    std::optional<Explained> earlier = std::exchange(previous, latest);
    if (!earlier || failed_joins >= kMaxFailedJoins) return;
    for (const auto& [mistake, rewrite] : {std::pair(&*earlier, &latest), {&latest, &*earlier}}) {
      const auto mends = mistake->remedy && !has_other_weights(occurrences[rewrite->occurrence].explanation)
                             ? mends_both(assessment, mistake->link, rewrite->link, *mistake->remedy)
                             : std::nullopt;
      if (!mends) continue;
      failed_joins = *mends ? 0 : failed_joins + 1;
      if (!*mends) continue;
      occurrences[rewrite->occurrence] = again_at(mistake->occurrence, rewrite->link);
      previous = *mistake;
      return;
    }
  }

  // The same mistake at another link. It is harmless only if it is so at both.
  Occurrence again_at(size_t occurrence, size_t index) {
    Occurrence& first = occurrences[occurrence];
    first.is_warning = first.is_harmless = first.is_harmless && assessment.is_harmless(index);
    Occurrence again = first;
    again.blame.place.run = again.order.first =
        assessment.alignment.run_pairs[assessment.links[index].run_pair].run->number;
    again.order.second = INT_MAX;
    again.witness = {number, index};
    return again;
  }

  void add(const Trial& trial, Explanation explanation, bool is_warning) {
    Blame blamed = blame(trial, explanation);
    const auto index = static_cast<int64_t>(trial.index);
    const std::pair order(blamed.place.run, explanation.at_input ? kNone : index);
    occurrences.push_back({std::move(blamed), std::move(explanation), trial.reference_steps,
                           trial.candidate_steps, order, is_warning, Witness{number, trial.index},
                           is_warning && assessment.is_harmless(trial.index)});
  }

  void add_difference(size_t index) {
    const Link& link = assessment.links[index];
    const RunPair& run_pair = assessment.alignment.run_pairs[link.run_pair];
    const auto joint = explained_by.find(index);
    size_t known = joint != explained_by.end() ? joint->second : occurrences.size();
    // A mistake stays in the cache, where it looks different at every later step.
    if (const StepId origin = reference.origin(link.reference);
        origin != kNone && link.role != LinkRole::kInput && !assessment.is_harmless(index) &&
        (run_pair.generation_step >= 0 || run_pair.part)) {
      const auto [first, first_call] =
          first_in_generation.try_emplace(reference.steps[origin].module(), known, link.run_pair)
              .first->second;
      if (first_call != link.run_pair) known = first;
    }
    if (known < occurrences.size()) return occurrences.push_back(again_at(known, index));
    Suspect suspect(assessment, index, assessment.regions(index));
    auto [explanation, later, remedy] = explain(suspect);
    for (const size_t other : later) explained_by.emplace(other, occurrences.size());
    if (is_repeat) explanation.repeating_run = candidate.steps[run_pair.candidate_entry].run();
    // A mask that is right for other layers is not the mistake; this layer's use of it is.
    if (const StepId culprit = explanation.reference_step; culprit != kNone &&
                                                           !reference.steps[culprit].follows_layer &&
                                                           serves_others(assessment, index, culprit)) {
      explanation.reference_step = explanation.candidate_step = kNone;
    }
    if (!std::holds_alternative<mistake::KeptState>(explanation.what))
      explanation.state = state_read(suspect);
    add(suspect, std::move(explanation), assessment.is_harmless(index));
    join_with_previous({index, occurrences.size() - 1, std::move(remedy)});
  }

  // The token may have left LibTorch as a number, so that no replay shows how it follows from the logits.
  void add_fork(size_t index) {
    // ggml's host samples in its own way, from logits that are rounded.
    if (ggml::is_runtimes(candidate.trace) &&
        assessment.alignment.run_pairs[assessment.links[index].run_pair].generation_step > 0)
      return;
    Trial trial(assessment, index, assessment.regions(index));
    if (trial.regions.reference.frontier.empty() || trial.link.misshapen) {
      if (std::ranges::any_of(occurrences, std::not_fn(&Occurrence::is_warning))) return;
      if (follows_near_tie(assessment, trial.link)) return add(trial, by_chance({}), true);
    }
    add_difference(index);
  }

  void add_links() {
    std::map<size_t, bool> precisions_differ;
    std::optional<Explanation> batch;  // of the run pair at hand
    for (size_t index = 0; index < assessment.links.size(); ++index) {
      const Judgement& judgement = assessment.judgement(index);
      const Link& link = assessment.links[index];
      const RunPair& run_pair = assessment.alignment.run_pairs[link.run_pair];
      if (run_pair.is_settled) continue;
      // With another mask, say, the call was no repeat after all.
      if (is_repeat && assessment.has_other_input(link.run_pair)) continue;
      const bool is_first = index == 0 || assessment.links[index - 1].run_pair != link.run_pair;
      if (is_first) batch = fixed_batch(assessment, run_pair);
      if (batch) {
        if (is_first || judgement.status == Status::kDiffers)
          add(Trial(assessment, index, assessment.regions(index)), *batch, false);
        continue;
      }
      const auto& metrics = assessment.metrics(index);
      bool is_coarser = judgement.reference_precision.name != judgement.candidate_precision.name &&
                        coarser(judgement.reference_precision, judgement.candidate_precision).is_reduced();
      if (is_coarser) {
        // Two models in bfloat16 may well take different steps in float32.
        const auto [known, is_new] = precisions_differ.try_emplace(link.run_pair);
        if (is_new) {
          const Precision wanted =
              chosen_precision(reference, run_pair.run->steps.front(), run_pair.run->steps.back() + 1);
          known->second =
              !wanted.is_reduced() ||
              wanted.name != chosen_precision(candidate, run_pair.candidate_entry, run_pair.end).name;
        }
        is_coarser = known->second;
      }
      const bool agrees = judgement.status == Status::kAgrees;
      if (judgement.status == Status::kDiffers) {
        run_pair.forks ? add_fork(index) : add_difference(index);
      }
      if (!agrees || !(is_coarser || judgement.flipped || judgement.random)) continue;

      Trial trial(assessment, index, assessment.regions(index));
      if (is_coarser && metrics)
        add(trial, reduced_precision(judgement, *metrics),
            link.role == LinkRole::kAfterwards || assessment.is_harmless(index));
      if (judgement.flipped || judgement.random)
        add(trial, by_chance({names_of(reference, trial.reference_steps), judgement.random}), true);
    }
  }
};

}  // namespace

Findings find_mistakes(const std::deque<Assessment>& assessments, const std::set<Cause>& allowed) {
  std::vector<Occurrence> occurrences;
  for (size_t number = 0; const Assessment& assessment : assessments) {
    FindingCollector collector{assessment, number++, occurrences};
    collector.add_links();
  }
  std::ranges::move(raw_reads(assessments.front()), std::back_inserter(occurrences));
  join_harmless(occurrences);
  Findings all = group_findings(assessments.front().pair, occurrences, allowed);
  for (auto* findings : {&all.findings, &all.warnings}) {
    for (Finding& finding : *findings) finding.difference = difference_of(assessments, finding);
  }
  return all;
}

}  // namespace layerdiff
