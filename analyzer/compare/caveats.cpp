#include "analyzer/compare/caveats.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "analyzer/explain/blame.h"
#include "common/one_of.h"

namespace layerdiff {
namespace {

std::map<std::string, std::string> circumstances(const Program& program) {
  std::map<std::string, std::string> values{{"libtorch", program.trace.property("libtorch")}};
  const Settings* settings = program.last_settings;
  std::set<std::string> devices;
  for (const Step& step : program.steps) {
    if (!step.has_weights()) continue;
    if (step.settings != nullptr) settings = step.settings;
    devices.insert(program.snapshot(step.outputs[0]).device);
  }
  if (!devices.empty()) values["device"] = fmt::format("{}", fmt::join(devices, ", "));
  for (const Property& setting : settings != nullptr ? settings->values : std::vector<Property>())
    values[setting.key] = setting.value;
  return values;
}

void note_how_paired(const RunPair& run_pair, Report& report) {
  if (run_pair.forks) {
    add_remark(report.findings.empty() ? report.doubts : report.notes,
               fmt::format("the tokens fork at {} (run {}), so the comparison of that sequence stops there",
                           step_name(run_pair), run_pair.run->number));
  } else if (run_pair.part) {
    add_remark(report.notes, fmt::format("the {} takes more tokens or samples in one call than the other "
                                         "side; those that both take are compared",
                                         run_pair.part->of_reference ? "reference" : "candidate"));
  }
}

// Whether the candidate runs more layers than its known calls account for, by half a call or more.
bool has_unrecognised_calls(const Program& candidate, const std::vector<Alignment>& alignments,
                            size_t unpaired_runs) {
  std::set<StepId> calls;
  for (const Alignment& alignment : alignments) {
    for (const RunPair& run_pair : alignment.run_pairs) calls.insert(run_pair.candidate_entry);
  }
  size_t layers = 0, matched = 0;
  for (StepId id = 0; id < std::ssize(candidate.steps); ++id) {
    const Step& step = candidate.steps[id];
    if (!step.has_weights() || !step.is(Op::kProduct | Op::kConvolution)) continue;
    ++layers;
    matched += std::ranges::any_of(
        alignments, [&](const Alignment& alignment) { return alignment.matching.reference_of(id) != kNone; });
  }
  return matched > 0 && 2 * (layers - matched) * calls.size() > (2 * unpaired_runs + 1) * matched;
}

Precision coarsest(const Program& program) {
  Precision precision;
  for (const Step& step : program.steps) precision = coarser(precision, precision_of(program, step));
  return precision;
}

}  // namespace

void add_remark(std::vector<std::string>& remarks, const std::string& remark) {
  if (std::ranges::find(remarks, remark) == remarks.end()) remarks.push_back(remark);
}

void note_limits_of_replay(const Assessment& assessment, Report& report) {
  const Pair& pair = assessment.bench().pair;
  for (const Program* program : {&pair.reference, &pair.candidate}) {
    for (const Step& step : program->steps) {
      if (step.is(Op::kReplayable | Op::kCopies | Op::kCollective)) continue;
      add_remark(report.notes,
                 step.schema->name +
                     " is not replayed, since it may have side effects; it is judged by the growth of error");
    }
  }
  size_t unchecked = 0;
  for (size_t link = 0; link < assessment.bench().alignment.links.size(); ++link) {
    const Judgement& judgement = assessment.judgement(link);
    unchecked +=
        static_cast<size_t>(judgement.status == Status::kUnchecked && assessment.metrics(link).has_value());
    if (judgement.by_growth && judgement.status != Status::kUnchecked &&
        judgement.obstacle.find("pure tensor") == std::string::npos) {
      add_remark(report.notes,
                 "a region is judged by the growth of error and not replayed, because " + judgement.obstacle);
    }
  }
  if (unchecked > 0) {
    add_remark(
        report.notes,
        fmt::format("{} tensors could not be checked for a fault of their own behind an earlier difference",
                    unchecked));
  }
  if (assessment.healed_count() > 0) {
    add_remark(report.notes, fmt::format("the two sides differ in {} places and agree again after each",
                                         assessment.healed_count()));
  }
}

void note_runs(const Pair& pair, const std::vector<Alignment>& alignments, size_t unpaired_runs,
               Report& report) {
  std::set<int64_t> paired = alignments[0].after_fork, candidate_paired;
  std::set<ModuleId> models;
  for (const Alignment& alignment : alignments) {
    for (const RunPair& run_pair : alignment.run_pairs) {
      paired.insert(run_pair.run->number);
      models.insert(run_pair.run->module);
      candidate_paired.insert(pair.candidate.steps[run_pair.candidate_entry].scope().run);
      note_how_paired(run_pair, report);
      for (const StepId step : run_pair.run->steps) {
        const StepId counterpart = alignment.matching.candidate_of(step);
        if (counterpart != kNone) candidate_paired.insert(pair.candidate.steps[counterpart].scope().run);
      }
    }
  }
  std::vector<int64_t> skipped, candidate_skipped;
  for (const auto& [number, run] : pair.reference.runs) {
    if (paired.contains(number) || run.steps.empty()) continue;
    skipped.push_back(number);
    if (models.contains(run.module) || run.threw) continue;
    const Module& model = pair.reference.trace.modules[run.module];
    add_remark(report.doubts, fmt::format("nothing in the candidate answers to the reference's {}",
                                          run.module == 0 ? "code" : model.type));
  }
  for (const auto& [number, run] : pair.candidate.runs) {
    if (!candidate_paired.contains(number) && run.module != 0) candidate_skipped.push_back(number);
  }
  if (!skipped.empty() && alignments[0].after_fork.empty() &&
      has_unrecognised_calls(pair.candidate, alignments, unpaired_runs))
    add_remark(report.doubts, "each side has calls that could not be paired with the other's");
  if (const size_t calls = unpaired_runs;
      calls < candidate_skipped.size() && !alignments[0].after_fork.empty()) {
    candidate_skipped.resize(calls);  // the rest follow the fork
  } else if (calls > 0 && candidate_skipped.empty()) {
    report.notes.push_back(
        fmt::format("skipped as warm-up or extra: {} call{} of the candidate", calls, calls > 1 ? "s" : ""));
  }
  for (const auto& [runs, side] :
       {std::pair(&skipped, "the reference"), {&candidate_skipped, "the candidate"}}) {
    if (runs->empty() || paired.empty()) continue;
    const size_t shown = std::min<size_t>(runs->size(), 8);
    report.notes.push_back(fmt::format(
        "skipped as warm-up or extra: run {}{} of {}", fmt::join(std::span(*runs).first(shown), ", "),
        shown < runs->size() ? fmt::format(" and {} more", runs->size() - shown) : "", side));
  }
}

void note_outputs(const Pair& pair, bool has_fixed_tolerance, Report& report) {
  if (report.outputs.empty() && report.doubts.empty())
    report.doubts.emplace_back("no output of the reference could be compared");
  const double allowed = output_allowance(coarser(coarsest(pair.reference), coarsest(pair.candidate)));
  const auto chance = std::ranges::find_if(report.warnings, [](const Finding& warning) {
    return is_one_of(warning.cause, {"near-tie", "random"});
  });
  const bool is_accepted = std::ranges::any_of(report.warnings, [](const Finding& warning) {
    return !is_one_of(warning.cause, {"near-tie", "random", "raw-read", "precision"});
  });
  bool reported = !report.findings.empty();
  for (const Layer& output : report.outputs) {
    const std::string name = fmt::format("the output {}{}of run {}", output.output,
                                         output.output.empty() ? "" : " ", output.place.run);
    if (reported) break;
    if (!output.metrics) {
      reported = true;
      report.doubts.push_back(name + " has no counterpart with recorded values");
    } else if (output.metrics->deviation > allowed && !is_accepted && !has_fixed_tolerance) {
      reported = true;
      report.doubts.push_back(fmt::format(
          "no layer is at fault, yet {} is off by rel {:.1e}: {}", name, output.metrics->rel_l2,
          chance != report.warnings.end()
              ? chance->message
              : "the model amplifies rounding, or the fault is in a part that could not be checked"));
    }
  }
  const auto is_input = [](const Finding& finding) { return finding.place.module == kInputModule; };
  if (!report.findings.empty() && std::ranges::all_of(report.findings, is_input)) {
    report.notes.emplace_back("given your input, no fault was found in the model itself");
  }
}

void note_traces(const Pair& pair, Report& report) {
  for (const auto& [program, side] :
       {std::pair(&pair.reference, "reference"), {&pair.candidate, "candidate"}}) {
    if (!program->trace.incomplete.empty()) {
      report.doubts.push_back(
          fmt::format("the {}'s trace is truncated: {}", side, program->trace.incomplete));
    }
    if (const std::string damage = program->store().find_damage(); !damage.empty())
      report.doubts.push_back(damage);
    for (const std::string& note : program->trace.notes)
      report.notes.push_back(fmt::format("in the {}, {}", side, note));
  }
  const auto theirs = circumstances(pair.reference), mine = circumstances(pair.candidate);
  for (const auto& [setting, value] : theirs) {
    const auto other = mine.find(setting);
    if (other != mine.end() && other->second != value)
      report.differences.push_back({setting, value, other->second});
  }
}

}  // namespace layerdiff
