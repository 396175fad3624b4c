#include "analyzer/report/findings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <climits>
#include <ranges>
#include <regex>

#include "analyzer/align/neighbourhood.h"
#include "analyzer/load/source_location.h"

namespace layerdiff {
namespace {

// The same slip in this many layers is one mistake, however the layers are named.
constexpr size_t kManyLayers = 4;
constexpr size_t kManyBlocks = 3;
constexpr size_t kSpanListed = 8;

std::string without_indices(const std::string& name) {
  static const std::regex kIndex(R"(\d+(?=\.)|\.\d+$)");
  return name.size() > 256 ? name : std::regex_replace(name, kIndex, "*");
}

Precision coarsest_in_run(const Program& program, StepId begin, StepId end) {
  Precision precision;
  for (StepId id = begin; id < end; ++id) {
    if (!program.steps[id].kind->copies)
      precision = coarser(precision, precision_of(program, program.steps[id]));
  }
  return precision;
}

Explanation reduced_precision(const Judgement& judgement, const Metrics& metrics) {
  const Precision &theirs = judgement.reference_precision, &mine = judgement.candidate_precision;
  const Precision coarse = coarser(theirs, mine);
  const double error = std::isnan(judgement.own_error) ? metrics.rel_l2 : judgement.own_error;
  return {
      .cause = "precision",
      .message = fmt::format("your program computes in {} and the reference in {}", mine.name, theirs.name),
      .proof =
          fmt::format("both sides run the same computation, and the error here is {:.2g} x the epsilon of {}",
                      error / coarse.epsilon, coarse.name),
      .fix = coarse.name == "TF32" ? "set allow_tf32 alike in both programs (Python's setting does not reach "
                                     "C++), or pass --allow precision"
                                   : "use one dtype on both sides, or pass --allow precision",
      .signature = mine.name + theirs.name,
      .spreads = true};
}

// Whether the two best scores of the call before are closer than the two sides are.
bool follows_near_tie(const Assessment& assessment, size_t run_pair) {
  const auto& links = assessment.bench().alignment.links;
  for (size_t index = 0; index < links.size(); ++index) {
    const auto& metrics = assessment.metrics(index);
    if (links[index].run_pair + 1 != run_pair || links[index].role != LinkRole::kOutput || !metrics) continue;
    const auto logits = readable_values(assessment.bench().pair.reference, links[index].reference);
    if (!logits || logits->shape.empty() || logits->shape.back() < 2 || numel(*logits) == 0) continue;
    const Array numbers = to_doubles(*logits);
    const auto last_row = doubles(numbers).last(logits->shape.back());
    std::vector<double> best(last_row.begin(), last_row.end());
    std::ranges::partial_sort(best, best.begin() + 2, std::greater<>());
    if (best[0] - best[1] <= 2 * metrics->max_abs) return true;
  }
  return false;
}

// Whether the step is in the region of another link of this call, and that one agrees.
bool serves_others(const Assessment& assessment, size_t link, StepId step) {
  const auto& links = assessment.bench().alignment.links;
  const auto call = std::ranges::equal_range(links, links[link].run_pair, {}, &Link::run_pair);
  return std::ranges::any_of(call, [&](const Link& other) {
    const auto index = static_cast<size_t>(&other - links.data());
    return assessment.judgement(index).status == Status::kAgrees && !other.is_state &&
           std::ranges::binary_search(assessment.regions(index).reference.steps, step);
  });
}

Explanation chance(const std::string& steps, bool is_random) {
  if (is_random) {
    return {.cause = "random",
            .message = steps + " draws other numbers on the two sides",
            .fix = "seed both programs alike, or load the same numbers in both",
            .signature = steps,
            .spreads = true};
  }
  return {.cause = "near-tie",
          .message = "rounding decides a near tie in " + steps + " the other way",
          .proof = "on your inputs both sides compute the same",
          .fix = "nothing is wrong with the port; try another input",
          .signature = steps,
          .spreads = true};
}

template <typename T>
void add_once(std::vector<T>& items, const T& item) {
  if (std::ranges::find(items, item) == items.end()) items.push_back(item);
}

}  // namespace

void FindingCollector::add(const Trial& trial, Explanation explanation, bool is_warning) {
  Blame blamed = blame(trial, explanation);
  const std::pair order(blamed.place.run, explanation.at_input ? kNone : trial.link.reference);
  occurrences_.push_back({std::move(blamed), std::move(explanation), trial.reference_steps,
                          trial.candidate_steps, order, is_warning});
  if (!is_repeat_) occurrences_.back().link = &trial.link - trial.alignment.links.data();
}

void FindingCollector::add_difference(const Assessment& assessment, size_t index) {
  const Link& link = assessment.bench().alignment.links[index];
  const RunPair& run_pair = assessment.bench().alignment.run_pairs[link.run_pair];
  // A mistake stays in the cache, where it looks different at every later step.
  if (const StepId origin = pair_.reference.origin(link.reference);
      origin != kNone && link.role != LinkRole::kInput && (run_pair.generation_step >= 0 || run_pair.part)) {
    const auto [known, is_new] = first_in_generation_.try_emplace(
        pair_.reference.steps[origin].scope().module, occurrences_.size(), link.run_pair);
    if (const auto [first, first_call] = known->second; first_call != link.run_pair) {
      Occurrence again = occurrences_[first];
      again.blame.place.run = again.order.first = run_pair.run->number;
      again.order.second = INT_MAX;
      return occurrences_.push_back(std::move(again));
    }
  }
  Trial trial(assessment.bench(), index, assessment.regions(index));
  Suspect suspect{trial, assessment.judgement(index)};
  Explanation explanation = explain(suspect);
  if (is_repeat_) {
    const int64_t call = pair_.candidate.steps[run_pair.candidate_entry].scope().run;
    explanation.message += fmt::format(" (in your program's run {}, which repeats an earlier input)", call);
  }
  // A mask that is right for other layers is not the mistake; this layer's use of it is.
  if (const StepId culprit = explanation.reference_step; culprit != kNone &&
                                                         !pair_.reference.steps[culprit].follows_layer &&
                                                         serves_others(assessment, index, culprit)) {
    explanation.reference_step = explanation.candidate_step = kNone;
  }
  add(trial, std::move(explanation), false);
}

// The token may have left LibTorch as a number, so that no replay shows how it follows from the logits.
void FindingCollector::add_fork(const Assessment& assessment, size_t index) {
  Trial trial(assessment.bench(), index, assessment.regions(index));
  if (trial.regions.reference.frontier.empty() || trial.link.misshapen) {
    if (std::ranges::any_of(occurrences_, std::not_fn(&Occurrence::is_warning))) return;
    if (follows_near_tie(assessment, trial.link.run_pair))
      return add(trial, chance("the choice of the next token", false), true);
  }
  add_difference(assessment, index);
}

void FindingCollector::add(const Assessment& assessment, bool is_repeat) {
  const Alignment& alignment = assessment.bench().alignment;
  is_repeat_ = is_repeat;
  first_in_generation_.clear();
  std::map<size_t, bool> precisions_differ;
  for (size_t index = 0; index < alignment.links.size(); ++index) {
    const Judgement& judgement = assessment.judgement(index);
    const Link& link = alignment.links[index];
    const RunPair& run_pair = alignment.run_pairs[link.run_pair];
    const auto& metrics = assessment.metrics(index);
    bool is_coarser = judgement.reference_precision.name != judgement.candidate_precision.name &&
                      coarser(judgement.reference_precision, judgement.candidate_precision).is_reduced();
    if (is_coarser) {
      // Two models in bfloat16 may well take different steps in float32.
      const auto [known, is_new] = precisions_differ.try_emplace(link.run_pair);
      if (is_new) {
        const Precision theirs =
            coarsest_in_run(pair_.reference, run_pair.run->steps.front(), run_pair.run->steps.back() + 1);
        known->second =
            !theirs.is_reduced() ||
            theirs.name != coarsest_in_run(pair_.candidate, run_pair.candidate_entry, run_pair.end).name;
      }
      is_coarser = known->second;
    }
    const bool agrees = judgement.status == Status::kAgrees;
    if (judgement.status == Status::kDiffers) {
      run_pair.forks ? add_fork(assessment, index) : add_difference(assessment, index);
    }
    if (!agrees || !(is_coarser || judgement.flipped || judgement.random)) continue;

    Trial trial(assessment.bench(), index, assessment.regions(index));
    if (is_coarser && metrics)
      add(trial, reduced_precision(judgement, *metrics), link.role == LinkRole::kAfterwards);
    if (judgement.flipped || judgement.random)
      add(trial, chance(list_steps(pair_.reference, trial.reference_steps), judgement.random), true);
  }
  if (!is_repeat) add_raw_reads(alignment);
}

void FindingCollector::add_raw_reads(const Alignment& alignment) {
  const Program& candidate = pair_.candidate;
  for (const Access& access : candidate.accesses) {
    const auto later = std::ranges::find_if(
        alignment.run_pairs.rbegin(), alignment.run_pairs.rend(),
        [&](const RunPair& run_pair) { return run_pair.candidate_entry < access.next_step; });
    const StepId origin = candidate.origin(access.node);
    if (access.record->kind != AccessKind::kPointer || origin == kNone || later == alignment.run_pairs.rend())
      continue;
    const auto is_free = [&](StepId id) { return alignment.matching.reference_of(id) == kNone; };
    if (is_free(origin) && std::ranges::all_of(reach(candidate, {origin}, &Step::parents, is_free), is_free))
      continue;

    const Geometry& geometry = candidate.geometry(access.node);
    Occurrence occurrence{.order = {later->run->number, INT_MAX}, .is_warning = true};
    occurrence.blame.place = place_of(pair_.reference, 0, later->run->number);
    occurrence.blame.place.module = kOutputModule;
    occurrence.blame.candidate_site = access.record->scope.site;
    occurrence.explanation = {.cause = "raw-read",
                              .message = fmt::format("your program takes a pointer into a {} result whose "
                                                     "strides are {}, so its elements are not in order",
                                                     to_string(geometry.shape), to_string(geometry.strides)),
                              .proof = "the strides show it; accessor<>() takes the same pointer and is safe",
                              .fix = "call .contiguous() before data_ptr()",
                              .signature = std::to_string(access.record->scope.site)};
    occurrences_.push_back(std::move(occurrence));
  }
}

std::set<ModuleId> FindingCollector::modules_of(const Group& group) {
  std::set<ModuleId> modules;
  for (const Occurrence* occurrence : group) modules.insert(occurrence->blame.module);
  return modules;
}

// A mistake in a block's code shows in that layer of every block.
bool FindingCollector::spares_no_block(const Group& group) const {
  const std::set<ModuleId> modules = modules_of(group);
  const Place& place = group[0]->blame.place;
  const std::string pattern = without_indices(place.module);
  const Program& reference = pair_.reference;
  const auto is_spared = [&](const Call& call) {
    return call.run == place.run && !modules.contains(call.module) &&
           reference.trace.modules[call.module].type == place.type &&
           without_indices(reference.module_name(call.module)) == pattern;
  };
  return group[0]->explanation.cause != "unknown" &&
         std::ranges::all_of(modules,
                             [&](ModuleId module) {
                               return module == group[0]->blame.module ||
                                      without_indices(reference.module_name(module)) == pattern;
                             }) &&
         std::ranges::none_of(reference.calls, is_spared);
}

bool FindingCollector::is_one_mistake(const Group& group) const {
  const size_t modules = modules_of(group).size();
  const Explanation& first = group[0]->explanation;
  if (first.spreads || modules >= kManyLayers) return true;
  if (first.cause == "weights" && first.signature == "misplaced" && modules == 2) {
    // Two layers that hold each other's weights.
    const auto names = [](const Occurrence* a, const Occurrence* b) {
      return a->explanation.message.find("reference's " + b->blame.place.module + ".") != std::string::npos;
    };
    const Occurrence* other = *std::ranges::find_if(group, [&](const Occurrence* occurrence) {
      return occurrence->blame.module != group[0]->blame.module;
    });
    return names(group[0], other) && names(other, group[0]);
  }
  return spares_no_block(group);
}

Finding FindingCollector::to_finding(const Group& group) const {
  const Occurrence& first = *group[0];
  const Explanation& explanation = first.explanation;
  Finding finding{first.blame.place, "", explanation.cause, explanation.message, explanation.proof,
                  explanation.fix};
  for (const Occurrence* occurrence : group) {
    add_once(finding.layers, occurrence->blame.place.module);
    add_once(finding.runs, occurrence->blame.place.run);
  }
  finding.link = first.link;
  if (explanation.proof.empty() && !first.blame.span.empty()) {
    std::vector<std::string> names;
    for (const ModuleId module : first.blame.span | std::views::take(kSpanListed))
      names.push_back(pair_.reference.module_name(module));
    finding.message += fmt::format("; the region spans {}{}", fmt::join(names, ", "),
                                   first.blame.span.size() > kSpanListed ? " and more" : "");
  }
  for (const StepId id : first.reference_steps)
    finding.reference_operators.push_back(pair_.reference.steps[id].schema->name);
  if (!explanation.at_input) {
    for (const StepId id : first.candidate_steps)
      finding.candidate_operators.push_back(pair_.candidate.steps[id].schema->name);
  }
  const bool is_extra = first.reference_steps.empty() && !finding.candidate_operators.empty();
  if (is_extra || (first.blame.reference_step == kNone && first.blame.candidate_step != kNone)) {
    finding.op = pair_.candidate.steps[first.blame.candidate_step].schema->name;
  } else if (first.blame.reference_step != kNone) {
    finding.op = pair_.reference.steps[first.blame.reference_step].schema->name;
  }
  finding.reference_source = source_location(pair_.reference.trace, first.blame.reference_site);
  finding.candidate_source = source_location(pair_.candidate.trace, first.blame.candidate_site);
  return finding;
}

void FindingCollector::finish(const std::set<std::string>& allowed_causes, Report& report) const {
  using Key = std::tuple<bool, std::string, std::string>;
  std::map<Key, Group> by_pattern, alike;
  for (const Occurrence& occurrence : occurrences_)
    by_pattern[{occurrence.is_warning, occurrence.explanation.cause,
                without_indices(occurrence.blame.place.module)}]
        .push_back(&occurrence);
  for (const auto& [key, group] : by_pattern) {
    // One mistake in every block can be proved in other words where a block's regions are cut otherwise.
    const bool is_in_every_block =
        !group[0]->explanation.spreads && spares_no_block(group) && modules_of(group).size() >= kManyBlocks;
    for (const Occurrence* occurrence : group) {
      const Explanation& explanation = occurrence->explanation;
      alike[{occurrence->is_warning, explanation.cause,
             (is_in_every_block ? group[0]->explanation : explanation).signature}]
          .push_back(occurrence);
    }
  }
  std::vector<Group> groups;
  for (auto& [key, group] : alike) {
    std::ranges::sort(group, {},
                      [](const Occurrence* occurrence) { return std::pair(occurrence->order, occurrence); });
    std::map<std::pair<std::string, std::optional<std::string>>, Group> by_module;
    for (const Occurrence* occurrence : group)
      by_module[{occurrence->blame.place.module, occurrence->blame.place.model}].push_back(occurrence);
    if (is_one_mistake(group)) by_module = {{{}, group}};
    for (auto& [module, members] : by_module) groups.push_back(std::move(members));
  }
  std::ranges::stable_sort(groups, {}, [](const Group& group) { return group[0]->order; });
  for (const Group& group : groups) {
    const bool is_warning = group[0]->is_warning || allowed_causes.contains(group[0]->explanation.cause);
    (is_warning ? report.warnings : report.findings).push_back(to_finding(group));
  }
}

}  // namespace layerdiff
