#include "analyzer/compare/comparison.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include <deque>

#include "analyzer/compare/caveats.h"
#include "analyzer/compare/layers.h"
#include "analyzer/compare/processes.h"
#include "analyzer/explain/findings.h"
#include "analyzer/formats/name_map.h"
#include "analyzer/graph/load.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

// The rule that users know: the first layer with an element outside the tolerance.
void apply_tolerance(Tolerance tolerance, const std::set<std::string>& allowed_causes, Report& report) {
  const auto is_outside = [](const Layer& layer) { return layer.outside_tolerance > 0; };
  for (auto* layers : {&report.layers, &report.outputs}) {
    const auto first = std::ranges::find_if(*layers, is_outside);
    if (first == layers->end()) continue;
    first->at_fault = true;
    Finding finding{first->place, "", "unknown"};
    finding.message =
        fmt::format("{} of {} values are outside atol {:g} and rtol {:g}", first->outside_tolerance,
                    numel(first->shape), tolerance.atol, tolerance.rtol);
    finding.fix = "compare without --atol and --rtol to tell rounding from a mistake, and to learn the cause";
    finding.layers = {first->place.module};
    finding.runs = {first->place.run};
    (allowed_causes.contains(finding.cause) ? report.warnings : report.findings)
        .push_back(std::move(finding));
    return;
  }
}

// The meter leaves equal tensors compressed, and so without a value to quote.
void quote_first_element(const Program& reference, Layer& layer) {
  if (!layer.metrics || !layer.metrics->identical || !std::isnan(layer.metrics->worst_reference)) return;
  Tensor first = reference.tensor(layer.node);
  first.geometry.shape = first.geometry.strides = {};
  try {
    const Array value = to_doubles(reference.values(first));
    layer.metrics->worst_reference = layer.metrics->worst_candidate = doubles(value)[0];
  } catch (const DamagedTrace&) {
    return;  // the store remembers it for the report
  }
}

void add_layers(const Assessment& assessment, const CompareOptions& options, Report& report) {
  const Program& reference = assessment.bench().pair.reference;
  const LayerMeter meter(assessment, options.tolerance);
  for (const ModuleCall& call : reference.calls) {
    for (const NamedNode& output : call.outputs) {
      if (reference.numel(output.node) == 0 || !reference.runs.contains(call.run)) continue;
      report.layers.push_back(meter.measure_output(call.module, call.run, output));
    }
  }
  std::set<int64_t> seen;
  for (const RunPair& run_pair : assessment.bench().alignment.run_pairs) {
    const Run& run = *run_pair.run;
    if (run_pair.forks || !seen.insert(run.number).second) continue;
    for (const NamedNode& output : run.outputs) {
      if (reference.numel(output.node) > 0)
        report.outputs.push_back(meter.measure_output(run.module, run.number, output));
    }
  }
  if (!options.quotes_equal_tensors) return;
  for (auto* layers : {&report.layers, &report.outputs}) {
    for (Layer& layer : *layers) quote_first_element(reference, layer);
  }
}

Report compare_programs(const Program& reference, Program& candidate, LazyEngine& engine,
                        const CompareOptions& options) {
  Report report;
  Pair pair(reference, candidate, {engine.for_metrics(), options.tolerance});
  WeightPairs weights(pair);
  declare_weights(candidate, weights.undeclared_uses());
  const RunPairing runs = pair_runs(pair, weights);
  std::vector<Alignment> alignments;
  alignments.push_back(align(pair, weights, runs.first));
  if (!runs.repeated.empty()) alignments.push_back(align(pair, weights, runs.repeated));
  FindingCollector findings(pair);
  std::deque<Assessment> assessments;
  for (const Alignment& alignment : alignments) {
    const bool is_repeat = !assessments.empty();
    Assessment& assessment = assessments.emplace_back(Bench{pair, alignment, engine}, options.progress);
    if (!options.tolerance) {
      assessment.judge_links();
      findings.add(assessment, is_repeat);
      note_limits_of_replay(assessment, report);
    }
    if (!is_repeat) add_layers(assessment, options, report);
  }
  findings.finish(options.allowed_causes, report);
  if (options.tolerance) apply_tolerance(*options.tolerance, options.allowed_causes, report);
  note_runs(pair, alignments, runs.unpaired_runs, report);
  note_outputs(pair, options.tolerance.has_value(), report);
  note_traces(pair, report);
  if (options.inspect) options.inspect(assessments.front(), report);
  return report;
}

}  // namespace

Report compare(const std::filesystem::path& reference, const std::filesystem::path& candidate,
               const CompareOptions& options) {
  NameMap names(options.name_map);
  const auto references = load_programs(reference), candidates = load_programs(candidate);
  for (const auto& program : candidates) program->rename(std::bind_front(&NameMap::rename, &names));
  names.check_used();
  LazyEngine engine(options.device, {references[0]->trace.property("libtorch.key"),
                                     candidates[0]->trace.property("libtorch.key")});
  Report report;
  for (const auto& [reference_program, candidate_program] : pair_processes(references, candidates, report))
    merge(compare_programs(*reference_program, *candidate_program, engine, options), report);
  drop_received_faults(report);
  return report;
}

}  // namespace layerdiff
