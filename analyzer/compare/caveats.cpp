#include "analyzer/compare/caveats.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace layerdiff {
namespace {

std::map<std::string, std::string> circumstances(const Program& program) {
  std::map<std::string, std::string> values{{"libtorch", program.trace.property("libtorch")}};
  const Settings* settings = program.last_settings;
  std::set<std::string> devices;
  for (const Step& step : program.steps) {
    if (!step.has_weights()) continue;
    if (step.settings != nullptr) settings = step.settings;
    devices.insert(program.snapshot(step.result()).device);
  }
  if (!devices.empty()) values["device"] = fmt::format("{}", fmt::join(devices, ", "));
  for (const Property& setting : settings != nullptr ? settings->values : std::vector<Property>())
    values[setting.key] = setting.value;
  return values;
}

void note_how_paired(const RunPair& run_pair, Report& report) {
  if (run_pair.forks) {
    (report.findings.empty() ? report.doubts : report.notes)
        .emplace_back(remark::Fork{run_pair.generation_step, run_pair.run->number});
  } else if (run_pair.part) {
    report.notes.emplace_back(
        remark::LargerRun{run_pair.part->of_reference ? Side::kReference : Side::kCandidate});
  }
}

// Whether the candidate runs more layers than its known runs account for, by half a run or more.
bool has_unrecognised_runs(const Program& candidate, const std::vector<Alignment>& alignments,
                           size_t unpaired_runs) {
  std::set<StepId> runs;
  for (const Alignment& alignment : alignments) {
    for (const RunPair& run_pair : alignment.run_pairs) runs.insert(run_pair.candidate_entry);
  }
  size_t layers = 0, matched = 0;
  for (StepId id = 0; id < std::ssize(candidate.steps); ++id) {
    const Step& step = candidate.steps[id];
    if (!step.has_weights() || !step.is(Op::kProduct | Op::kConvolution)) continue;
    ++layers;
    matched += std::ranges::any_of(
        alignments, [&](const Alignment& alignment) { return alignment.matching.reference_of(id) != kNone; });
  }
  return matched > 0 && 2 * (layers - matched) * runs.size() > (2 * unpaired_runs + 1) * matched;
}

}  // namespace

void note_limits_of_replay(const Assessment& assessment, Report& report) {
  const Pair& pair = assessment.pair;
  std::set<const Schema*> seen;
  for (const Program* program : {&pair.reference, &pair.candidate}) {
    for (const Step& step : program->steps) {
      if (!step.is(Op::kReplayable | Op::kCopies | Op::kCollective) && seen.insert(step.schema).second)
        report.notes.emplace_back(remark::ImpureOperator{step.schema->name});
    }
  }
  size_t unchecked = 0;
  for (size_t link = 0; link < assessment.links.size(); ++link) {
    const Judgement& judgement = assessment.judgement(link);
    unchecked +=
        static_cast<size_t>(judgement.status == Status::kUnchecked && assessment.metrics(link).has_value());
    const bool is_noted = judgement.obstacle && judgement.obstacle->kind == Obstacle::kImpure;
    if (judgement.by_growth && judgement.status != Status::kUnchecked && !is_noted)
      report.notes.emplace_back(remark::NotReplayed{judgement.obstacle});
  }
  if (unchecked > 0) report.notes.emplace_back(remark::Unchecked{unchecked});
  if (assessment.healed_count() > 0) report.notes.emplace_back(remark::Healed{assessment.healed_count()});
}

void note_runs(const Pair& pair, const std::vector<Alignment>& alignments, size_t unpaired_runs,
               Report& report) {
  std::set<int64_t> paired = alignments[0].after_fork, candidate_paired;
  std::set<ModuleId> models;
  for (const Alignment& alignment : alignments) {
    for (const RunPair& run_pair : alignment.run_pairs) {
      paired.insert(run_pair.run->number);
      models.insert(run_pair.run->module);
      candidate_paired.insert(pair.candidate.steps[run_pair.candidate_entry].run());
      note_how_paired(run_pair, report);
      for (const StepId step : run_pair.run->steps) {
        const StepId counterpart = alignment.matching.candidate_of(step);
        if (counterpart != kNone) candidate_paired.insert(pair.candidate.steps[counterpart].run());
      }
    }
  }
  std::vector<int64_t> skipped, candidate_skipped;
  for (const auto& [number, run] : pair.reference.runs) {
    if (paired.contains(number) || run.steps.empty()) continue;
    skipped.push_back(number);
    if (models.contains(run.module) || run.threw) continue;
    const std::string& type = pair.reference.trace.modules[run.module].type;
    report.doubts.emplace_back(remark::UnpairedModel{run.module == 0 ? std::nullopt : std::optional(type)});
  }
  for (const auto& [number, run] : pair.candidate.runs) {
    if (!candidate_paired.contains(number) && run.module != 0) candidate_skipped.push_back(number);
  }
  if (!skipped.empty() && alignments[0].after_fork.empty() &&
      has_unrecognised_runs(pair.candidate, alignments, unpaired_runs))
    report.doubts.emplace_back(remark::UnpairedOnBothSides{});
  if (unpaired_runs < candidate_skipped.size() && !alignments[0].after_fork.empty()) {
    candidate_skipped.resize(unpaired_runs);  // the rest follow the fork
  } else if (unpaired_runs > 0 && candidate_skipped.empty()) {
    report.notes.emplace_back(remark::SkippedRuns{Side::kCandidate, {}, unpaired_runs});
  }
  for (const remark::SkippedRuns& side :
       {remark::SkippedRuns{Side::kReference, skipped}, {Side::kCandidate, candidate_skipped}}) {
    if (!side.runs.empty() && !paired.empty()) report.notes.emplace_back(side);
  }
}

void note_outputs(const Pair& pair, bool has_fixed_tolerance, Report& report) {
  if (report.outputs.empty() && report.doubts.empty()) report.doubts.emplace_back(remark::NoOutput{});
  if (!report.findings.empty()) {
    const auto is_input = [](const Finding& finding) { return finding.place.module == kInputModule; };
    if (std::ranges::all_of(report.findings, is_input)) report.notes.emplace_back(remark::ModelIsSound{});
    return;
  }
  std::optional<Finding> chance;
  bool is_accepted = has_fixed_tolerance;
  for (const Finding& warning : report.warnings) {
    const Cause cause = warning.explanation.cause;
    const bool is_chance = cause == Cause::kNearTie || cause == Cause::kRandom;
    if (is_chance && !chance) chance = warning;
    is_accepted |= !is_chance && cause != Cause::kRawRead && cause != Cause::kPrecision;
  }
  const auto coarsest = [](const Program& program) {
    return precision_of(program, 0, static_cast<StepId>(program.steps.size()));
  };
  const double allowed = output_allowance(coarser(coarsest(pair.reference), coarsest(pair.candidate)));
  for (const Layer& output : report.outputs) {
    if (!output.metrics)
      return report.doubts.push_back(remark::OutputNotCompared{output.output, output.place.run});
    if (output.metrics->deviation > allowed && !is_accepted)
      return report.doubts.push_back(
          remark::OutputOff{output.output, output.place.run, output.metrics->rel_l2, chance});
  }
}

void note_traces(const Pair& pair, Report& report) {
  for (const auto& [program, side] :
       {std::pair(&pair.reference, Side::kReference), {&pair.candidate, Side::kCandidate}}) {
    if (!program->trace.incomplete.empty())
      report.doubts.emplace_back(remark::Truncated{program->trace.incomplete, side});
    if (const std::string damage = program->store().find_damage(); !damage.empty())
      report.doubts.emplace_back(remark::Failure{damage});
    for (const std::string& note : program->trace.notes)
      report.notes.emplace_back(remark::FromHook{note, side});
  }
  const auto offered = circumstances(pair.candidate);
  for (const auto& [setting, value] : circumstances(pair.reference)) {
    const auto other = offered.find(setting);
    if (other != offered.end() && other->second != value)
      report.differences.push_back({setting, value, other->second});
  }
}

}  // namespace layerdiff
