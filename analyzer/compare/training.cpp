#include "analyzer/compare/training.h"

#include "analyzer/compare/processes.h"
#include "analyzer/compare/training_step.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

Report compare_loops(TrainingLoops loops) {
  const size_t wanted = TrainingStep::count(loops.reference), offered = TrainingStep::count(loops.candidate);
  const size_t common = std::min(wanted, offered);
  Report& report = loops.report;
  std::unique_ptr<StepComparison> earlier;
  // What follows the last update, such as a validation, counts as one more step.
  for (size_t number = 0; number < common + size_t{wanted == offered}; ++number) {
    if (loops.options.progress) loops.options.progress(number, common + 1);
    auto step = std::make_unique<StepComparison>(loops, number);
    if (number < common) report.losses.push_back(step->losses());
    if (!loops.has_ended) step->judge(earlier.get());
    earlier = std::move(step);
  }
  if (wanted > offered && !loops.has_ended && !loops.options.is_partial) {
    report.leave_open(remark::OpenStep{remark::OpenStep::kMissing, static_cast<int64_t>(common)},
                      wanted - offered);
  } else if (wanted != offered) {
    report.left_out.emplace_back(remark::FurtherSteps{
        std::max(wanted, offered) - common, wanted > offered ? Side::kReference : Side::kCandidate});
  }
  if (wanted < offered && !loops.has_ended && !loops.options.is_partial &&
      TrainingStep(loops.reference, wanted).calls_model())
    report.leave_open(remark::OpenStep{remark::OpenStep::kLastCalls});
  if (report.verdict() == Verdict::kInconclusive && report.doubts.empty())
    report.leave_open(remark::OpenStep{remark::OpenStep::kNotJudged});
  return std::move(report);
}

}  // namespace

std::optional<Report> compare_training(const Indexes& references, const fs::path& candidate, NameMap& names,
                                       const CompareOptions& options) {
  if (!std::ranges::all_of(references, &TraceIndex::has_updates)) return std::nullopt;
  const Indexes candidates = index_processes(candidate);
  const size_t ranks = std::max(references.size(), candidates.size()),
               fewer = std::min(references.size(), candidates.size());
  const auto has_steps = [](const auto& index) { return TrainingStep::count(*index) > 0; };
  if ((fewer != ranks && fewer != 1) || !std::ranges::all_of(references, has_steps) ||
      !std::ranges::all_of(candidates, has_steps))
    return std::nullopt;

  LazyEngine engine(options.device, {references[0]->outline().property("libtorch.key"),
                                     candidates[0]->outline().property("libtorch.key")});
  Report report;
  for (size_t rank = 0; rank < ranks && report.findings.empty(); ++rank) {
    Report part = compare_loops({*references[rank % references.size()], *candidates[rank % candidates.size()],
                                 names, options, engine, ranks, fewer != ranks});
    if (rank == 0 || !part.findings.empty()) report.losses = std::move(part.losses);
    merge(std::move(part), report);
  }
  for (const Indexes* side : {&references, &candidates}) {
    for (const auto& index : *side) {
      try {
        index->blobs().verify_all();
      } catch (const DamagedTrace& damage) {
        report.doubts.emplace(report.doubts.begin(), remark::Damage{damage.what()});
        ++report.obligations.open;
      }
    }
  }
  return report;
}

}  // namespace layerdiff
