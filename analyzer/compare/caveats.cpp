#include "analyzer/compare/caveats.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "analyzer/graph/foreign/runtime.h"
#include "analyzer/graph/ggml/opening.h"

namespace layerdiff {
namespace {

std::map<std::string, std::string> circumstances(const Program& program) {
  std::map<std::string, std::string> values;
  if (foreign::runtime_of(program.trace) == nullptr) values["libtorch"] = program.trace.property("libtorch");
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

bool uses_tf32_by_default(const Program& program) {
  return std::ranges::any_of(
      program.steps, [&](const Step& step) { return use_of_tf32(program, step) == Tf32::kByDefault; });
}

}  // namespace

void note_limits_of_replay(const Assessment& assessment, Report& report) {
  const Pair& pair = assessment.pair;
  std::set<const Schema*> seen;
  for (const Program* program : {&pair.reference, &pair.candidate}) {
    for (const Step& step : program->steps) {
      if (step.is(Op::kReplayable | Op::kCopies | Op::kCollective) || !seen.insert(step.schema).second)
        continue;
      if (foreign::runtime_of(program->trace) == nullptr)
        report.notes.emplace_back(remark::ImpureOperator{step.schema->name});
      if (ggml::is_runtimes(program->trace)) report.notes.emplace_back(remark::OpaqueNode{step.schema->name});
    }
  }
  size_t unchecked = 0;
  for (size_t link = 0; link < assessment.links.size(); ++link) {
    if (assessment.is_settled(link)) continue;
    const Judgement& judgement = assessment.judgement(link);
    unchecked +=
        static_cast<size_t>(judgement.status == Status::kUnchecked && assessment.metrics(link).has_value());
    const bool is_noted = judgement.obstacle && judgement.obstacle->kind == Obstacle::kImpure;
    if (judgement.by_growth && judgement.status != Status::kUnchecked && !is_noted)
      report.notes.emplace_back(remark::NotReplayed{judgement.obstacle});
  }
  if (unchecked > 0) report.notes.emplace_back(remark::Unchecked{unchecked});
  if (assessment.healed_count() > 0) report.notes.emplace_back(remark::Healed{assessment.healed_count()});
  if (uses_tf32_by_default(pair.reference)) report.notes.emplace_back(remark::DefaultTf32{Side::kReference});
  if (uses_tf32_by_default(pair.candidate)) report.notes.emplace_back(remark::DefaultTf32{Side::kCandidate});
}

void note_runs(const Pair& pair, const std::vector<Alignment>& alignments, const RunPairing& runs,
               Report& report) {
  std::set<int64_t> paired = runs.repeating_runs;
  for (const RunPair& run_pair : alignments[0].run_pairs) {
    paired.insert(pair.candidate.steps[run_pair.candidate_entry].run());
    if (run_pair.part && !run_pair.forks)
      report.notes.emplace_back(
          remark::LargerRun{run_pair.part->of_reference ? Side::kReference : Side::kCandidate});
    for (const StepId step : run_pair.run->steps) {
      const StepId counterpart = alignments[0].matching.candidate_of(step);
      if (counterpart != kNone) paired.insert(pair.candidate.steps[counterpart].run());
    }
  }
  remark::SkippedRuns excused{Side::kReference}, extra{Side::kCandidate};
  for (const LoneRun& lone : runs.lone) {
    if (lone.reason == LoneRun::kExcused) excused.runs.push_back(lone.run->number);
  }
  for (const auto& [number, run] : pair.candidate.runs) {
    if (!paired.contains(number) && run.module != 0) extra.runs.push_back(number);
  }
  if (runs.unpaired_runs < extra.runs.size() && !alignments[0].after_fork.empty()) {
    extra.runs.resize(runs.unpaired_runs);  // the rest follow the fork
  } else if (extra.runs.empty()) {
    extra.unnumbered = runs.unpaired_runs;
  }
  for (const remark::SkippedRuns& side : {excused, extra}) {
    if (side.runs.size() + side.unnumbered > 0 && !runs.first.empty()) report.notes.emplace_back(side);
  }
  const auto is_input = [](const Finding& finding) {
    return finding.place.module == kInputModule &&
           !std::holds_alternative<mistake::FixedShape>(finding.explanation.what);
  };
  if (!report.findings.empty() && std::ranges::all_of(report.findings, is_input))
    report.notes.emplace_back(remark::ModelIsSound{});
}

void note_sketch(size_t recomputed_steps, Report& report) {
  if (recomputed_steps > 0) report.notes.emplace_back(remark::Recomputed{});
  if (std::ranges::any_of(report.layers,
                          [](const Layer& layer) { return layer.metrics && layer.metrics->is_estimate; }))
    report.notes.emplace_back(remark::Estimated{});
}

void note_traces(const Pair& pair, Report& report) {
  const auto earlier = std::ssize(report.doubts);
  for (const auto& [program, side] :
       {std::pair(&pair.reference, Side::kReference), {&pair.candidate, Side::kCandidate}}) {
    if (!program->trace.incomplete.empty())
      report.leave_open(remark::Truncated{program->trace.incomplete, side});
    if (const std::string damage = program->store().find_damage(); !damage.empty())
      report.leave_open(remark::Damage{damage});
    for (const std::string& note : program->trace.notes)
      report.notes.emplace_back(remark::FromHook{note, side});
  }
  // Damage is the likely cause of any other doubt.
  std::rotate(report.doubts.begin(), report.doubts.begin() + earlier, report.doubts.end());
  const auto offered = circumstances(pair.candidate);
  for (const auto& [setting, value] : circumstances(pair.reference)) {
    const auto other = offered.find(setting);
    if (other != offered.end() && other->second != value)
      report.differences.push_back({setting, value, other->second});
  }
}

}  // namespace layerdiff
