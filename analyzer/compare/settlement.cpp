#include "analyzer/compare/settlement.h"

#include <utility>

#include "analyzer/contract/generation.h"
#include "analyzer/graph/ggml/opening.h"

namespace layerdiff {
namespace {

// What lies upstream of a link, itself included.
struct Upstream {
  bool has_finding = false;
  bool has_allowed_mistake = false;
  const Finding* chance = nullptr;  // a near tie, or random draws
  std::optional<size_t> unchecked;
  double epsilon = 0;  // of the coarsest precision

  bool take_in(const Upstream& earlier) {
    const Upstream before = *this;
    has_finding |= earlier.has_finding;
    has_allowed_mistake |= earlier.has_allowed_mistake;
    if (chance == nullptr) chance = earlier.chance;
    if (!unchecked) unchecked = earlier.unchecked;
    epsilon = std::max(epsilon, earlier.epsilon);
    return *this != before;
  }
  bool operator==(const Upstream&) const = default;
};

std::vector<Upstream> upstream_of_links(const Assessment& assessment, size_t number, const Report& report) {
  std::vector<Upstream> upstream(assessment.links.size());
  for (const auto* findings : {&report.findings, &report.warnings}) {
    for (const Finding& finding : *findings) {
      const Cause cause = finding.explanation.cause;
      for (const auto& [shown_in, link, place] : finding.witnesses) {
        if (shown_in != number || finding.is_harmless) continue;
        if (findings == &report.findings) {
          upstream[link].has_finding = true;
        } else if (cause == Cause::kNearTie || cause == Cause::kRandom) {
          upstream[link].chance = &finding;
        } else if (cause != Cause::kPrecision && cause != Cause::kQuantization) {
          upstream[link].has_allowed_mistake = true;
        }
      }
    }
  }
  for (size_t link = 0; link < upstream.size(); ++link) {
    upstream[link].has_finding |=
        assessment.is_settled(link) && assessment.judgement(link).status == Status::kDiffers;
    upstream[link].epsilon = assessment.judgement(link).precision.epsilon;
    if (assessment.judgement(link).status == Status::kUnchecked) upstream[link].unchecked = link;
  }
  // Nearly every link comes after those that it depends on.
  LinkSet again;
  for (size_t next = 0; next < upstream.size() || !again.empty();) {
    const size_t link = again.empty() ? next++ : again.extract(again.begin()).value();
    if (assessment.is_dropped(link)) continue;
    for (const size_t later : assessment.dependents(link)) {
      if (upstream[later].take_in(upstream[link]) && later < next) again.insert(later);
    }
  }
  return upstream;
}

// Values that are large beside the others may hide an error that the link's metrics take for small.
double error_of(const Assessment& assessment, size_t index, const Metrics& metrics, double allowed) {
  if (metrics.deviation > allowed || metrics.tally.unmasked.max_difference <= allowed)
    return metrics.deviation;
  const Link& link = assessment.links[index];
  return recorded_deviation(assessment.reference, link.reference, assessment.candidate, link.candidate)
      .value_or(INFINITY);
}

remark::OpenValue doubt_about(const Assessment& assessment, const Obligation& obligation,
                              remark::OpenValue::Reason reason) {
  return {reason,
          obligation.kind == Obligation::kReturned ? std::optional(obligation.wanted.name) : std::nullopt,
          assessment.alignment.run_pairs[obligation.run_pair].run->number, assessment.reference.rank()};
}

void settle_link(const Assessment& assessment, const Obligation& obligation, size_t link,
                 const Upstream& upstream, Report& report) {
  using enum remark::OpenValue::Reason;
  const std::optional<Metrics>& metrics = assessment.metrics(link);
  remark::OpenValue doubt = doubt_about(assessment, obligation, kNoValues);
  if (upstream.has_finding || (upstream.has_allowed_mistake && !upstream.unchecked)) {
    ++report.obligations.differ;
    return;
  }
  const Program& reference = assessment.reference;
  if (!metrics && reference.trace.is_sketch && !reference.has_values(assessment.links[link].reference))
    doubt.reason = kNotInSketch;
  if (!metrics) return report.leave_open(doubt);
  const double allowed = output_allowance({"", upstream.epsilon});
  doubt.error = error_of(assessment, link, *metrics, allowed);
  if (doubt.error > allowed && (upstream.chance != nullptr || !upstream.unchecked)) {
    doubt.reason = kOff;
    if (upstream.chance != nullptr) doubt.chance = *upstream.chance;
  } else if (upstream.unchecked) {
    doubt.reason = assessment.judgement(*upstream.unchecked).rests_on_jump ? kJump : kUnchecked;
    const StepId origin = assessment.reference.origin(assessment.links[*upstream.unchecked].reference);
    if (origin != kNone) doubt.detail = short_name(assessment.reference.steps[origin]);
    if (const auto& obstacle = assessment.judgement(*upstream.unchecked).obstacle;
        obstacle && obstacle->kind == Obstacle::kNotInSketch)
      std::tie(doubt.reason, doubt.detail) = std::pair(kNotInSketch, obstacle->detail);
  } else {
    ++report.obligations.agree;
    return;
  }
  report.leave_open(doubt);
}

// In each of the calls that go on from the prompt, for as long as those take one token.
Shape tokens_chosen(const Assessment& assessment, size_t run_pair) {
  const Program& candidate = assessment.candidate;
  const std::vector<RunPair>& pairs = assessment.alignment.run_pairs;
  const ModuleId model = pairs[run_pair].run->module;
  size_t first = run_pair;
  while (first > 0 && pairs[first - 1].generation_step > 0 && pairs[first - 1].run->module == model) --first;
  Shape chosen;
  for (auto call = candidate.runs.find(candidate.steps[pairs[first].candidate_entry].run());
       call != candidate.runs.end() && ggml::is_runtimes(candidate.trace); ++call) {
    const StepId lookup = token_lookup(candidate, call->second);
    const Shape ids = lookup != kNone ? token_ids(candidate, indices_of(candidate, lookup)) : Shape();
    if (ids.size() != 1) break;
    chosen.push_back(ids[0]);
  }
  return chosen;
}

remark::Fork fork_in(const Assessment& assessment, size_t run_pair, const Report& report) {
  const RunPair& runs = assessment.alignment.run_pairs[run_pair];
  remark::Fork fork{runs.generation_step, runs.run->number};
  const auto tokens = std::ranges::lower_bound(assessment.links, run_pair, {}, &Link::run_pair);
  const auto link = static_cast<size_t>(tokens - assessment.links.begin());
  if (const auto& metrics = assessment.metrics(link);
      metrics && !assessment.reference.is_float(tokens->reference))
    fork.tokens = metrics->worst;
  fork.chosen = tokens_chosen(assessment, run_pair);
  // What shows at the tokens themselves says most, and after that the first difference before them.
  for (const bool at_tokens : {true, false}) {
    for (const auto* findings : {&report.findings, &report.warnings}) {
      for (const Finding& finding : *findings) {
        const bool fits = std::ranges::any_of(finding.witnesses, [&](const Witness& witness) {
          return witness.assessment == 0 && !finding.is_harmless &&
                 (at_tokens ? witness.link == link : witness.link < link);
        });
        // A program that samples would fork without any rounding too.
        const bool is_doubtful = !fork.chosen.empty() && findings == &report.warnings;
        if (fits && !fork.reason && !is_doubtful) fork.reason = finding;
      }
    }
  }
  return fork;
}

void add_lone_run(const LoneRun& lone, remark::LoneRuns& runs) {
  (lone.samples > 0 ? runs.batches : runs.runs).push_back(lone.run->number);
  runs.samples += lone.samples;
}

}  // namespace

void settle_runs(const std::deque<Assessment>& assessments, const RunPairing& runs, bool is_partial,
                 Report& report) {
  const Assessment& assessment = assessments.front();
  const Alignment& alignment = assessment.alignment;
  size_t after_fork = alignment.after_fork.size();
  for (size_t index = 0; index < alignment.run_pairs.size(); ++index) {
    const RunPair& run_pair = alignment.run_pairs[index];
    if (run_pair.is_settled) continue;
    if (!run_pair.forks) {
      ++(assessment.has_other_input(index) ? report.obligations.differ : report.obligations.agree);
      continue;
    }
    const remark::Fork fork = fork_in(assessment, index, report);
    const size_t count = 1 + std::exchange(after_fork, 0);
    if (report.findings.empty()) {
      report.leave_open(fork, count);
    } else {
      report.obligations.differ += count;
      report.notes.emplace_back(fork);
    }
  }
  report.obligations.agree += runs.exact_repeats;

  remark::Missing missing;
  remark::Accepted accepted;
  for (const LoneRun& lone : runs.lone) {
    const auto says_why = [&](const Finding& finding) {
      const mistake::Any& what = finding.explanation.what;
      return (std::holds_alternative<mistake::FixedBatch>(what) ||
              std::holds_alternative<mistake::FixedShape>(what)) &&
             std::ranges::count(finding.runs, lone.run->number) > 0;
    };
    if (lone.reason == LoneRun::kExcused || std::ranges::any_of(report.findings, says_why)) continue;
    if (is_partial || lone.reason == LoneRun::kNotSelected) {
      add_lone_run(lone, accepted);
    } else if (lone.reason == LoneRun::kMissing) {
      add_lone_run(lone, missing);
    } else {
      const ModuleId model = lone.run->module;
      report.leave_open(remark::UnpairedModel{
          model == 0 ? std::nullopt : std::optional(assessment.reference.trace.modules[model].type)});
    }
  }
  if (missing.count() > 0) report.leave_open(missing, missing.count());
  if (accepted.count() > 0) report.left_out.emplace_back(accepted);
}

void settle_values(const std::deque<Assessment>& assessments, const CompareOptions& options, Report& report) {
  using enum remark::OpenValue::Reason;
  const Alignment& first = assessments.front().alignment;
  remark::NotReturned waived;
  for (size_t number = 0; number < assessments.size(); ++number) {
    const Assessment& assessment = assessments[number];
    const std::vector<Upstream> upstream =
        options.tolerance ? std::vector<Upstream>() : upstream_of_links(assessment, number, report);
    for (const Obligation& obligation : assessment.alignment.obligations) {
      if (assessment.alignment.run_pairs[obligation.run_pair].is_settled ||
          (number > 0 && assessment.has_other_input(obligation.run_pair)))
        continue;
      if (obligation.is_waived) {
        const std::string item = obligation.wanted.name.substr(0, obligation.wanted.name.find('.'));
        if (std::ranges::count(waived.outputs, item) == 0) waived.outputs.push_back(item);
      } else if (!obligation.link) {
        report.leave_open(
            doubt_about(assessment, obligation, obligation.is_out_of_order ? kOutOfOrder : kNoCounterpart));
      } else if (!options.tolerance) {
        settle_link(assessment, obligation, *obligation.link, upstream[*obligation.link], report);
      } else if (obligation.kind == Obligation::kReturned && !assessment.metrics(*obligation.link)) {
        report.leave_open(doubt_about(assessment, obligation, kNoValues));
      }
    }
  }
  for (const RunPair& run_pair : first.run_pairs) {
    if (run_pair.is_settled) continue;
    for (const Unread* unread : run_pair.run->unread)
      report.leave_open(remark::OpenValue{kUnread, unread->name, run_pair.run->number, {}, 0, unread->type});
    if (run_pair.run->outputs.empty() && run_pair.run->unread.empty()) report.leave_open(remark::NoOutput{});
  }
  const auto is_returned = [](const Obligation& obligation) {
    return obligation.kind == Obligation::kReturned;
  };
  if (report.doubts.empty() && report.findings.empty() &&
      std::ranges::none_of(first.obligations, is_returned))
    report.leave_open(remark::NoOutput{});
  if (!waived.outputs.empty()) report.notes.emplace_back(waived);

  if (first.parts_ways || (options.tolerance && !std::ranges::all_of(first.obligations, is_returned)))
    report.left_out.emplace_back(remark::SeparateWays{});
}

}  // namespace layerdiff
