#include "analyzer/compare/onnx.h"

#include <ranges>

#include "analyzer/explain/blame.h"
#include "analyzer/graph/arguments.h"
#include "analyzer/graph/onnx/opening.h"
#include "common/onnx_records.h"

namespace layerdiff {
namespace {

bool have_same_values(const Pair& pair, NodeId wanted, NodeId got, double allowed) {
  return pair.reference.numel(wanted) == pair.candidate.numel(got) &&
         recorded_deviation(pair.reference, wanted, pair.candidate, got).value_or(INFINITY) <= allowed;
}

// What the reference does next with the latest tensor that both sides have.
const Operator* failed_operator(const Pair& pair, const Run& run, const onnx::Failure& failure) {
  const Program& reference = pair.reference;
  for (const Tensor& tensor : failure.before) {
    const NodeId got = pair.candidate.view(tensor);
    if (!pair.candidate.is_float(got) || pair.candidate.parameter(got) != nullptr) continue;
    for (const StepId id : run.steps | std::views::reverse) {
      const NodeId result = reference.result(id);
      if (!reference.is_float(result) || !have_same_values(pair, result, got, kOutputDrift)) continue;
      const Operator* reader = nullptr;
      for (const Event& event : std::span(reference.trace.events).subspan(reference.steps[id].event + 1)) {
        const auto* op = std::get_if<Operator>(&event);
        if (op == nullptr || op->scope.run != run.number) continue;
        for (const Value& argument : op->arguments)
          for_each_tensor(argument, [&](const Tensor& it) {
            reader = it.snapshot == reference.snapshot_id(result) ? op : reader;
          });
        if (reader != nullptr) return reader;
      }
    }
  }
  return nullptr;
}

Finding fixed_shape(const Pair& pair, const Run& run, NodeId input, const onnx::Failure& failure) {
  const ProcessTrace& trace = pair.candidate.trace;
  const bool is_declared = !failure.declared.empty() && !failure.before.empty();
  const Tensor& given = is_declared ? failure.before[0] : pair.reference.tensor(input);
  const Operator* op = is_declared ? nullptr : failed_operator(pair, run, failure);
  Finding finding{
      place_of(pair.reference, op != nullptr ? op->scope.module : run.module, run.number),
      {Cause::kInputShape, mistake::FixedShape{given.geometry.shape, failure.declared, failure.error}}};
  if (is_declared) std::tie(finding.place.module, finding.place.type) = std::pair(kInputModule, "");
  finding.layers = {finding.place.module};
  finding.difference = {{given.geometry.dtype, given.geometry.shape},
                        {given.geometry.dtype, failure.declared}};
  finding.node.emplace();
  if (is_declared) return finding;
  const Site& site = trace.sites[failure.op->scope.site];
  finding.node = {site.function, failure.node_op};
  finding.candidate_source = site.file;
  finding.candidate_operators = {failure.node_op};
  ShownStep step{failure.node_op};
  for (const Value& read : failure.op->arguments[1].items)
    step.arguments.push_back(
        {std::to_string(&read - failure.op->arguments[1].items.data()), to_string(read)});
  finding.difference.steps = {{std::nullopt, std::move(step)}};
  finding.difference.candidate = finding.difference.reference;
  if (op == nullptr) return finding;
  finding.reference_operators = {finding.op = pair.reference.trace.schemas[op->schema].name};
  finding.reference_source = source_location(pair.reference.trace, op->scope.site);
  return finding;
}

void settle_failure(const Pair& pair, const RunPairing& runs, const onnx::Failure& failure, Report& report) {
  const auto call = pair.candidate.runs.find(failure.op->scope.run);
  bool is_wanted = false;
  for (const LoneRun& lone : runs.lone) {
    if (call == pair.candidate.runs.end() || lone.run->inputs.empty() || lone.reason == LoneRun::kExcused)
      continue;
    const NodeId input = lone.run->inputs[0].node;
    if (std::ranges::none_of(call->second.inputs, [&](const NamedNode& it) {
          return have_same_values(pair, input, it.node, kSameInput);
        }))
      continue;
    is_wanted = true;
    if (!failure.is_of_shapes) break;
    Finding finding = fixed_shape(pair, *lone.run, input, failure);
    auto same = std::ranges::find_if(report.findings, [&](const Finding& it) {
      return are_alike(it.explanation, finding.explanation) && it.layers == finding.layers;
    });
    if (same == report.findings.end()) same = report.findings.insert(same, std::move(finding));
    if (std::ranges::count(same->runs, lone.run->number) > 0) continue;
    same->runs.push_back(lone.run->number);
    ++report.obligations.differ;
  }
  const remark::FailedCall failed{failure.op->scope.run, failure.error};
  if (!is_wanted) report.notes.emplace_back(failed);
  if (is_wanted && !failure.is_of_shapes) report.leave_open(failed);
}

// The largest error among the outputs, be they the host's or those at some level.
double error_of_outputs(const Assessment& assessment, size_t run_pair, const Run& call,
                        const Operator* at_level) {
  const Program& candidate = assessment.candidate;
  double worst = 0;
  for (const Obligation& obligation : assessment.alignment.obligations) {
    if (obligation.run_pair != run_pair || obligation.kind != Obligation::kReturned || obligation.is_waived)
      continue;
    if (!obligation.link) return INFINITY;
    const Link& link = assessment.links[*obligation.link];
    std::optional<Tensor> got =
        at_level == nullptr ? std::optional(candidate.tensor(link.candidate)) : std::nullopt;
    for (size_t index = 0;
         !got && at_level->results.size() == call.outputs.size() && index < call.outputs.size(); ++index) {
      const NodeId output = call.outputs[index].node;
      if (candidate.snapshot_id(output) == candidate.snapshot_id(link.candidate))
        got = same_view(candidate.geometry(output), candidate.geometry(link.candidate),
                        at_level->results[index].tensor);
    }
    const auto error =
        got && got->geometry.numel() == assessment.reference.numel(link.reference)
            ? recorded_deviation(assessment.reference, link.reference, candidate, candidate.view(*got))
            : std::nullopt;
    worst = std::max(worst, error.value_or(INFINITY));
  }
  return worst;
}

void blame_optimiser(const Assessment& assessment, const onnx::Calls& calls, Report& report) {
  const auto& run_pairs = assessment.alignment.run_pairs;
  for (size_t index = 0; index < run_pairs.size(); ++index) {
    const Run* call = assessment.candidate.run_of(run_pairs[index].candidate_entry);
    const auto levels = call != nullptr ? calls.at_levels.find(call->number) : calls.at_levels.end();
    if (levels == calls.at_levels.end() || report.findings.empty()) continue;
    const double allowed =
        std::min(kTwinDrift, error_of_outputs(assessment, index, *call, nullptr) / kSharpDrop);
    std::optional<std::pair<int64_t, double>> best;
    for (const auto& [level, op] : levels->second) {
      const double error = error_of_outputs(assessment, index, *call, op);
      if (!(error < allowed) || level < 0 || level > 2) break;
      best = {level, error};
    }
    for (Finding& finding : report.findings) {
      if (!best || std::ranges::count(finding.runs, run_pairs[index].run->number) == 0) continue;
      finding.explanation = {Cause::kKernel, mistake::WrongFusion{best->first},
                             Proof{Proof::kObserved, best->second}};
      finding.span.clear();
    }
  }
}

// The twin's dropout draws other numbers than the host's, which is no second mistake.
void drop_other_draws(const Program& candidate, Report& report) {
  const auto is_of_twin = [](const Finding& finding) { return finding.op == onnx::kHostOutput; };
  if (!std::ranges::all_of(report.findings, is_of_twin) &&
      std::ranges::any_of(candidate.steps, &Step::is_random))
    std::erase_if(report.findings, is_of_twin);
}

}  // namespace

void settle_onnx_calls(const Assessment& assessment, const RunPairing& runs, Report& report) {
  const onnx::Calls calls(assessment.candidate);
  blame_optimiser(assessment, calls, report);
  drop_other_draws(assessment.candidate, report);
  for (const onnx::Failure& failure : calls.failures) settle_failure(assessment.pair, runs, failure, report);
  for (const auto& opaque : {onnx::Calls(assessment.reference).opaque, calls.opaque}) {
    for (const auto& [op, has_graphs] : opaque) report.notes.emplace_back(remark::OpaqueNode{op, has_graphs});
  }
  if (calls.disagreements.empty()) return;
  const onnx::Disagreement worst =
      std::ranges::max(calls.disagreements, {}, [](const auto& it) { return it.drift.value_or(INFINITY); });
  report.notes.emplace_back(remark::OtherTwin{worst.drift, worst.has_other_layout});
}

}  // namespace layerdiff
