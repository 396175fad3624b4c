// The pipeline: programs, weights, runs, obligations and links, judgements, findings, and what they settle.
#include "analyzer/compare/comparison.h"

#include <deque>

#include "analyzer/compare/caveats.h"
#include "analyzer/compare/layers.h"
#include "analyzer/compare/onnx.h"
#include "analyzer/compare/processes.h"
#include "analyzer/compare/runtimes.h"
#include "analyzer/compare/sensitivity.h"
#include "analyzer/compare/settlement.h"
#include "analyzer/compare/training.h"
#include "analyzer/compare/windows.h"
#include "analyzer/explain/blame.h"
#include "analyzer/quantization/audit.h"
#include "analyzer/sketch/sketch.h"
#include "recorder/training_steps.h"

namespace layerdiff {
namespace {

void judge_rounding(const Unrounding& unrounding, const std::deque<Assessment>& assessments,
                    const RunPairing& runs, const CompareOptions& options, Report& report) {
  const std::set<std::string> obstacles = drop_rounded_findings(assessments, unrounding, report);
  if (!unrounding.incomplete) {
    for (const std::string& op : obstacles) report.leave_open(remark::StillRounded{op});
    if (!report.findings.empty()) report.notes.emplace_back(remark::Unrounded{});
  }
  if (unrounding.candidate.has_other_gelu) report.notes.emplace_back(remark::TabledGelu{});
  if (!add_quantization(assessments.front(), unrounding, options.allowed_causes, report) &&
      !unrounding.candidate.roundings.empty() && (runs.exact_repeats > 0 || !runs.repeated.empty()))
    report.leave_open(remark::RoundedRepeat{});
  if (unrounding.incomplete && (drop_unfounded_findings(report) || !obstacles.empty()))
    report.leave_open(remark::RoundedWithoutValues{*unrounding.incomplete});
}

// The verdict rests on the unrounded programs, and the figures that a user reads are the recorded ones.
void show_recorded(Unrounding& unrounding, std::deque<Assessment>& assessments, const CompareOptions& options,
                   Report& report) {
  unrounding.reference.show_recorded();
  unrounding.candidate.show_recorded();
  assessments.front().measure_links();
  report.layers.clear();
  report.outputs.clear();
  add_layers(assessments.front(), options, report);
  clear_unblamed_layers(report);
  quote_recorded_values(assessments, report);
}

}  // namespace

Report compare_runs(Pair& pair, WeightPairs& weights, const RunPairing& runs, LazyEngine& engine,
                    const CompareOptions& options, Unrounding* unrounding) {
  std::vector<Alignment> alignments;
  alignments.push_back(align(pair, weights, runs.first));
  if (!runs.repeated.empty()) alignments.push_back(align(pair, weights, runs.repeated));

  Report report;
  std::deque<Assessment> assessments;
  for (const Alignment& alignment : alignments) {
    Assessment& assessment =
        assessments.emplace_back(Bench{pair, alignment, engine}, options.progress, !options.tolerance);
    if (options.tolerance) continue;
    assessment.judge_links(options.order);
    note_limits_of_replay(assessment, report);
  }
  add_layers(assessments.front(), options, report);
  if (options.tolerance) {
    apply_tolerance(assessments, options, report);
  } else {
    static_cast<Findings&>(report) = find_mistakes(assessments, options.allowed_causes);
    clear_unblamed_layers(report);
  }
  if (unrounding != nullptr) judge_rounding(*unrounding, assessments, runs, options, report);
  put_rounding_last(pair.candidate, report);
  settle_onnx_calls(assessments.front(), runs, report);
  settle_runs(assessments, runs, options.is_partial, report);
  settle_values(assessments, options, report);
  note_runs(pair, alignments, runs, report);

  note_traces(pair, report);
  if (unrounding != nullptr) show_recorded(*unrounding, assessments, options, report);
  if (options.sensitivity) add_sensitivity(assessments.front(), options.sensitivity, report);
  if (options.inspect) options.inspect(assessments.front(), report);
  return report;
}

Report compare_programs(const Program& reference, Program& candidate, LazyEngine& engine,
                        const CompareOptions& options, Unrounding* unrounding) {
  const size_t recomputed = reference.trace.is_sketch ? restore_values(reference, candidate, engine) : 0;
  Pair pair(reference, candidate, {engine.for_metrics(), options.tolerance});
  WeightPairs weights(pair);
  declare_weights(candidate, weights.undeclared_uses());
  Report report =
      compare_runs(pair, weights, pair_runs(pair, weights, options.is_partial), engine, options, unrounding);
  note_sketch(recomputed, report);
  return report;
}

Report compare(const fs::path& reference, const fs::path& candidate, const CompareOptions& options) {
  NameMap names(options.name_map);
  if (const Indexes indexes = options.tolerance ? Indexes() : index_processes(reference); !indexes.empty()) {
    if (auto report = compare_training(indexes, candidate, names, options)) return std::move(*report);
    if (auto report = compare_in_windows(indexes, candidate, names, options)) return std::move(*report);
  }
  Report report;
  auto references = load_programs(reference), candidates = load_programs(candidate);
  choose_runtimes(references, candidates, report);
  for (const auto& program : candidates) program->rename(std::bind_front(&NameMap::rename, &names));
  names.check_used();
  LazyEngine engine(options.device, {references[0]->trace.property("libtorch.key"),
                                     candidates[0]->trace.property("libtorch.key")});
  for (const auto& [wanted, offered] : pair_processes(references, candidates, report)) {
    // A twin that is not the host's equal may have mistakes of its own.
    const auto outputs = without_unequal_twins(*offered);
    if (Report part = outputs ? compare_programs(*wanted, *outputs, engine, options) : Report();
        part.verdict() == Verdict::kMatch) {
      merge(std::move(part), report);
      continue;
    }
    auto both =
        options.tolerance ? std::nullopt : unround(wanted, offered, options.allows_quantization(), engine);
    merge(both ? compare_programs(*both->reference.program, *both->candidate.program, engine, options, &*both)
               : compare_programs(*wanted, *offered, engine, options),
          report);
  }
  drop_received_faults(report);
  if (!options.tolerance && !options.is_partial && trains(references[0]->trace))
    report.leave_open(remark::OpenStep{remark::OpenStep::kNotJudged});
  return report;
}

}  // namespace layerdiff
