#include "analyzer/compare/sensitivity.h"

#include <ranges>

#include "analyzer/tensor/stored_values.h"

namespace layerdiff {
namespace {

struct OwnError {
  std::map<NodeId, Array> added;  // to the reference's results
  double relative = 0;
};

// A step that follows a layer with no recorded values in between, as in a fused kernel, counts for that
// layer.
ModuleId module_at_fault(const Trial& trial, StepId last) {
  const auto layer = std::ranges::find_if(trial.reference_steps,
                                          [&](StepId id) { return trial.reference.steps[id].has_weights(); });
  return trial.reference.steps[layer != trial.reference_steps.end() ? *layer : last].module();
}

// A trial rounds the reference's weights to the candidate's dtype, which is a part of the error here.
std::optional<Array> with_unrounded_weights(Trial& trial) {
  const Program& reference = trial.reference;
  Changes changes;
  for (const NodeId weight : trial.regions.reference.weights) {
    if (!reference.has_values(weight)) return std::nullopt;
    changes.values[weight] =
        read_widened_weight(reference.store(), reference.tensor(weight), DType::kFloat32);
  }
  return trial.reference_with(changes);
}

std::map<ModuleId, OwnError> own_errors(const Assessment& assessment, size_t run_pair) {
  const Program& reference = assessment.reference;
  const std::vector<Link>& links = assessment.links;
  const auto is_passed = [&](size_t index) {
    return !assessment.metrics(index) || links[index].role == LinkRole::kInput ||
           !(links[index].primary || links[index].is_obliged);
  };
  std::map<ModuleId, OwnError> errors;
  for (const Link& link : std::ranges::equal_range(links, run_pair, {}, &Link::run_pair)) {
    const auto index = static_cast<size_t>(&link - links.data());
    const auto writes = reference.writes(link.reference);
    if (is_passed(index) || assessment.is_dropped(index) || link.role == LinkRole::kAfterwards ||
        writes.empty() || !reference.is_float(link.reference) || is_complex(reference.dtype(link.reference)))
      continue;
    Trial trial(assessment, index, assessment.regions(index, is_passed));
    const auto exact = with_unrounded_weights(trial);
    if (!exact || trial.recorded() == nullptr || !comparable(*exact, *trial.recorded())) continue;
    const double relative = measure(*exact, *trial.recorded()).rel_l2;
    if (relative <= kKernelEpsilons * kFloat32Epsilon) continue;
    // Masks may be infinite on both sides.
    const Array error = combined(*exact, *trial.recorded(), [](double wanted, double got) {
      return std::isfinite(got - wanted) ? got - wanted : 0;
    });
    const auto [step, output] = writes.back();
    OwnError& own = errors[module_at_fault(trial, step)];
    const Array part = assemble({{error, reference.geometry(link.reference)}}, reference.geometry(output));
    const auto [known, is_new] = own.added.try_emplace(output, part);
    if (!is_new)
      known->second = combined(known->second, part,
                               [](double earlier, double later) { return later != 0 ? later : earlier; });
    own.relative = std::max(own.relative, relative);
  }
  return errors;
}

// The results that the changes leave as they are.
StepResults untouched(const Program& reference, StepResults results, const OwnError& error) {
  std::set<SnapshotId> touched;
  for (const NodeId node : error.added | std::views::keys) touched.insert(reference.snapshot_id(node));
  const auto is_touched = [&](NodeId node) {
    return touched.contains(reference.snapshot_id(node)) || touched.contains(reference.snapshot(node).base);
  };
  for (auto next = results.begin(); next != results.end();) {
    const Step& step = reference.steps[next->first];
    const bool changes = std::ranges::any_of(step.operands, is_touched, &Operand::node) ||
                         std::ranges::any_of(step.outputs, is_touched);
    for (const NodeId output : step.outputs) {
      if (changes) touched.insert(reference.snapshot_id(output));
    }
    next = changes ? results.erase(next) : std::next(next);
  }
  return results;
}

std::optional<Obstacle> rank_modules(const Assessment& assessment, size_t run_pair,
                                     const Assessment::Progress& progress,
                                     std::vector<Sensitivity>& ranking) {
  const Program& reference = assessment.reference;
  const std::map<ModuleId, OwnError> errors = own_errors(assessment, run_pair);
  if (errors.empty()) return std::nullopt;
  const Run& run = *assessment.alignment.run_pairs[run_pair].run;
  const RecordedReplay replay(reference, run.steps, assessment.engine);
  StepResults baseline;
  std::map<NodeId, Array> outputs;
  for (const Link& link : std::ranges::equal_range(assessment.links, run_pair, {}, &Link::run_pair)) {
    if (!link.is_obliged || link.role != LinkRole::kOutput || !reference.is_float(link.reference) ||
        !std::ranges::binary_search(run.steps, reference.origin(link.reference)))
      continue;
    const auto outcome = replay.run(link.reference, {}, baseline);
    if (const auto* obstacle = std::get_if<Obstacle>(&outcome)) return *obstacle;
    outputs[link.reference] = std::get<Array>(outcome);
  }
  for (size_t done = 0; const auto& [module, error] : errors) {
    progress(done++, errors.size());
    StepResults results = untouched(reference, baseline, error);
    const Changes changes{.added = error.added};
    double moved = 0, size = 0;
    for (const auto& [node, exact] : outputs) {
      const auto outcome = replay.run(node, changes, results);
      if (const auto* obstacle = std::get_if<Obstacle>(&outcome)) return *obstacle;
      const Array& changed = std::get<Array>(outcome);
      if (!comparable(exact, changed)) return Obstacle{Obstacle::kOtherSize};
      const Sums sums = measure(exact, changed).tally.unmasked;
      moved += sums.difference_squared;
      size += sums.reference_squared;
    }
    ranking.push_back(
        {reference.module_name(module), error.relative, moved > 0 ? std::sqrt(moved / size) : 0});
  }
  return std::nullopt;
}

}  // namespace

void add_sensitivity(const Assessment& assessment, const Assessment::Progress& progress, Report& report) {
  std::vector<Sensitivity>& ranking = report.sensitivity.emplace();
  std::set<ModuleId> models;
  for (size_t index = 0; index < assessment.alignment.run_pairs.size(); ++index) {
    const RunPair& run_pair = assessment.alignment.run_pairs[index];
    if (run_pair.forks || run_pair.run->steps.empty() || !models.insert(run_pair.run->module).second)
      continue;
    if (const auto obstacle = rank_modules(assessment, index, progress, ranking))
      report.notes.emplace_back(remark::NoSensitivity{obstacle});
  }
  std::ranges::stable_sort(ranking, std::greater<>(), &Sensitivity::effect);
}

}  // namespace layerdiff
