#include "analyzer/compare/window_report.h"

#include "analyzer/compare/processes.h"
#include "analyzer/contract/generation.h"
#include "analyzer/explain/blame.h"

namespace layerdiff {
namespace {

bool reads_before_window(const Assessment& assessment, const Program& program, NodeId Link::* end,
                         StepId from) {
  std::set<SnapshotId> linked;
  for (const Link& link : assessment.links) linked.insert(program.snapshot_id(link.*end));
  const auto is_earlier = [&](const Operand& in) {
    return !in.is_weight && program.origin(in.node) == kNone && !linked.contains(program.identity(in.node)) &&
           program.snapshot(program.source(in.node)).origin == SnapshotOrigin::kOperator;
  };
  return std::any_of(program.steps.begin() + from, program.steps.end(), [&](const Step& step) {
    return step.follows_layer && std::ranges::any_of(step.operands, is_earlier);
  });
}

// Moves the runs of those that are known already to their first finding, and leaves the new ones.
void fold_into(std::vector<Finding>& known, std::vector<Finding>& found) {
  std::erase_if(found, [&](const Finding& finding) {
    const auto same = std::ranges::find_if(known, [&](const Finding& other) {
      const auto is_among = [&](const std::string& layer) {
        return std::ranges::count(other.layers, layer) > 0;
      };
      return are_alike(other.explanation, finding.explanation) && other.place.model == finding.place.model &&
             other.is_harmless == finding.is_harmless && std::ranges::all_of(finding.layers, is_among);
    });
    if (same == known.end()) return false;
    std::ranges::copy_if(finding.runs, std::back_inserter(same->runs),
                         [&](int64_t run) { return run > same->runs.back(); });
    return true;
  });
}

template <typename Note>
void add_up_notes(size_t Note::* count, Report& part, Report& report) {
  const auto is_such = [](const remark::Any& note) { return std::holds_alternative<Note>(note); };
  const auto known = std::ranges::find_if(report.notes, is_such),
             next = std::ranges::find_if(part.notes, is_such);
  if (known == report.notes.end() || next == part.notes.end()) return;
  std::get<Note>(*known).*count += std::get<Note>(*next).*count;
  part.notes.erase(next);
}

}  // namespace

WindowFacts facts_of(const Assessment& assessment) {
  WindowFacts facts;
  const std::vector<RunPair>& run_pairs = assessment.alignment.run_pairs;
  for (const RunPair& run_pair : run_pairs) {
    const Run* own = assessment.candidate.run_of(run_pair.candidate_entry);
    facts.has_state |= has_state(assessment.reference, *run_pair.run) ||
                       (own != nullptr && has_state(assessment.candidate, *own));
  }
  for (size_t link = 0; link < assessment.links.size() && assessment.is_settled(link); ++link)
    facts.settled_run_differs |=
        assessment.judgement(link).status == Status::kDiffers && !assessment.is_harmless(link);
  if (const auto first = std::ranges::find(run_pairs, false, &RunPair::is_settled);
      first != run_pairs.end()) {
    facts.reads_earlier_results =
        reads_before_window(assessment, assessment.reference, &Link::reference, first->run->steps.front()) ||
        reads_before_window(assessment, assessment.candidate, &Link::candidate, first->candidate_entry);
  }
  return facts;
}

bool add_window(Report part, const WindowFacts& facts, const std::set<Cause>& allowed, Report& report) {
  const auto is_allowed = [&](const Finding& warning) { return allowed.contains(warning.explanation.cause); };
  if ((facts.has_state && std::ranges::any_of(part.warnings, &Finding::is_harmless)) ||
      (facts.settled_run_differs && report.findings.empty() &&
       std::ranges::none_of(report.warnings, is_allowed)))
    return false;
  fold_into(report.findings, part.findings);
  fold_into(report.warnings, part.warnings);
  const bool says_more = !part.findings.empty() || !part.warnings.empty() ||
                         (!part.doubts.empty() && report.verdict() == Verdict::kMatch);
  if (says_more && !facts.is_first && (facts.settled_run_differs || facts.reads_earlier_results))
    return false;

  add_up_notes(&remark::Healed::places, part, report);
  add_up_notes(&remark::Unchecked::links, part, report);
  // The runs beyond a window's edge are not skipped.
  std::erase_if(part.notes,
                [](const remark::Any& note) { return std::holds_alternative<remark::SkippedRuns>(note); });
  merge(std::move(part), report);
  if (!std::ranges::all_of(report.findings,
                           [](const Finding& finding) { return finding.place.module == kInputModule; }))
    std::erase_if(report.notes,
                  [](const remark::Any& note) { return std::holds_alternative<remark::ModelIsSound>(note); });
  return true;
}

}  // namespace layerdiff
