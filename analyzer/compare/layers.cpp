#include "analyzer/compare/layers.h"

#include <numeric>
#include <ranges>
#include <utility>

#include "analyzer/explain/blame.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

bool is_view_of_link(const Program& reference, const Link& link, NodeId node) {
  const Geometry &linked = reference.geometry(link.reference), &geometry = reference.geometry(node);
  return link.reference != node && linked.dtype == geometry.dtype && covers(linked, geometry) &&
         reference.snapshot_id(link.reference) == reference.snapshot_id(node);
}

// Both are geometries over one storage.
Shape index_in_whole(const Shape& index, const Geometry& part, const Geometry& whole) {
  int64_t offset =
      std::inner_product(index.begin(), index.end(), part.strides.begin(), part.offset - whole.offset);
  std::vector<size_t> dims(whole.shape.size());
  std::iota(dims.begin(), dims.end(), 0);
  std::ranges::sort(dims, std::greater<>(), [&](size_t dim) { return whole.strides[dim]; });
  Shape result(dims.size());
  for (const size_t dim : dims) {
    if (whole.shape[dim] == 1 || whole.strides[dim] == 0) continue;
    result[dim] = offset / whole.strides[dim];
    offset %= whole.strides[dim];
  }
  return result;
}

// The meter usually knows the answer already. Only a view that the candidate's layout lacks is read whole.
std::optional<Measurement> measure_layer(const Assessment& assessment, const Link& link, const Layer& layer,
                                         std::optional<Tolerance> tolerance) {
  const Pair& pair = assessment.pair;
  const Tensor linked = pair.reference.tensor(link.reference), view = pair.reference.tensor(layer.node);
  const Tensor offered = pair.candidate.tensor(link.candidate);
  if (!is_view_of_link(pair.reference, link, layer.node)) return pair.meter.measure(linked, offered);
  const auto counterpart = same_view(linked.geometry, view.geometry, offered);
  if (counterpart && view.conjugated == linked.conjugated && view.negated == linked.negated) {
    return pair.meter.measure(view, *counterpart);
  }
  const auto values = layer_values(assessment, layer);
  if (!values) return std::nullopt;
  return measure(Stream{values->first}, Stream{values->second}, {assessment.engine.for_metrics(), tolerance});
}

// The meter leaves equal tensors compressed, and so without a value to quote.
void quote_first_element(const Program& reference, Layer& layer) {
  if (!layer.metrics || !layer.metrics->identical || !std::isnan(layer.metrics->worst.reference)) return;
  Tensor first = reference.tensor(layer.node);
  first.geometry.shape = first.geometry.strides = {};
  try {
    const Array value = to_doubles(reference.values(first));
    layer.metrics->worst.reference = layer.metrics->worst.candidate = doubles(value)[0];
  } catch (const DamagedTrace&) {
    return;  // the store remembers it for the report
  }
}

}  // namespace

LayerMeter::LayerMeter(const Assessment& assessment, std::optional<Tolerance> tolerance)
    : assessment_(assessment), tolerance_(tolerance) {
  for (size_t index = 0; index < assessment.links.size(); ++index) {
    if (!assessment.metrics(index) || assessment.is_dropped(index)) continue;
    links_.emplace(assessment_.reference.identity(assessment.links[index].reference), index);
  }
  for (const Parameter* parameter : assessment_.candidate.parameters) {
    const auto hash = assessment_.candidate.store().storage_hash(parameter->tensor);
    if (hash) candidate_constants_.insert(*hash);
  }
}

std::optional<size_t> LayerMeter::best_link(NodeId node, bool is_returned) const {
  const Program& reference = assessment_.reference;
  std::optional<size_t> best;
  std::pair<int, double> best_rank;
  const auto [first, last] = links_.equal_range(reference.identity(node));
  for (const auto& [snapshot, index] : std::ranges::subrange(first, last)) {
    const Link& link = assessment_.links[index];
    const bool holds = reference.snapshot_id(link.reference) == reference.snapshot_id(node) &&
                       covers(reference.geometry(link.reference), reference.geometry(node));
    const bool is_same_size = reference.numel(link.reference) == reference.numel(node);
    const bool is_kept_part = link.primary && reference.numel(link.reference) < reference.numel(node);
    if (!holds && !is_same_size && !link.primary && !link.is_obliged) continue;
    // What the next layer reads tells more than what this one wrote, if a step came between.
    const bool at_fault =
        (link.reference == node || is_kept_part) && assessment_.judgement(index).status == Status::kDiffers;
    const bool is_final = is_returned && link.is_obliged && link.role == LinkRole::kOutput &&
                          (holds || is_kept_part || link.is_part);
    const int rank = 2 + 32 * int{is_final} + 16 * int{at_fault} + 8 * int{holds} + 4 * int{link.primary} +
                     int{link.reference == node} - int{is_kept_part};
    // Of several parts, as when the candidate splits a fused layer, the worst stands for the whole.
    const auto& metrics = assessment_.metrics(index);
    const std::pair order(rank, is_kept_part && metrics ? metrics->deviation : 0.0);
    if (order > best_rank) std::tie(best, best_rank) = std::pair(index, order);
  }
  return best;
}

Layer LayerMeter::measure_output(ModuleId module, int64_t run, const NamedNode& output) const {
  const Program& reference = assessment_.reference;
  const Geometry& geometry = reference.geometry(output.node);
  Layer layer{place_of(reference, module, run), output.name, geometry.shape};
  layer.node = output.node;
  const auto index = best_link(output.node, module == reference.runs.at(run).module);
  if (!index) {
    // A module may hand on a weight as it is.
    const auto hash =
        reference.origin(output.node) == kNone ? reference.storage_hash(output.node) : std::nullopt;
    if (hash && candidate_constants_.contains(*hash)) layer.metrics = Metrics{.identical = true};
    return layer;
  }
  const Link& link = assessment_.links[*index];
  const bool is_view = is_view_of_link(reference, link, output.node);
  layer.link = index;
  layer.metrics = assessment_.metrics(*index);
  if (!is_view) {
    const Geometry& linked = reference.geometry(link.reference);
    const bool is_part = linked.numel() < geometry.numel() && covers(geometry, linked) &&
                         reference.snapshot_id(link.reference) == reference.snapshot_id(output.node);
    if (!is_part) layer.shape = linked.shape;
    if (is_part && layer.metrics && layer.metrics->worst.index.size() == linked.shape.size())
      layer.metrics->worst.index = index_in_whole(layer.metrics->worst.index, linked, geometry);
  }
  if (const auto measured =
          is_view || tolerance_ ? measure_layer(assessment_, link, layer, tolerance_) : std::nullopt) {
    if (is_view) layer.metrics = measured->metrics;
    layer.outside_tolerance = measured->outside_tolerance;
  }
  judge(*index, layer);
  return layer;
}

Layer LayerMeter::measure_link(size_t link, Place place) const {
  const NodeId node = assessment_.links[link].reference;
  Layer layer{std::move(place), "", assessment_.reference.shape(node), assessment_.metrics(link)};
  layer.node = node;
  layer.link = link;
  judge(link, layer);
  return layer;
}

void LayerMeter::judge(size_t link, Layer& layer) const {
  const Program& reference = assessment_.reference;
  if (layer.metrics && layer.metrics->is_estimate) layer.metrics->max_abs = NAN;
  const Judgement& judgement = assessment_.judgement(link);
  const Precision precision = coarser(judgement.precision, precision_of(reference.dtype(layer.node)));
  layer.at_fault = judgement.status == Status::kDiffers;
  layer.is_unchecked = judgement.status == Status::kUnchecked;
  if (layer.at_fault) layer.own_error = judgement.own_error / precision.epsilon;
  layer.is_rounding = layer.metrics && layer.metrics->deviation <= kernel_allowance(reference, {}, precision);
}

std::optional<std::pair<Array, Array>> layer_values(const Assessment& assessment, const Layer& layer) {
  if (!layer.link) return std::nullopt;
  const Pair& pair = assessment.pair;
  const Link& link = assessment.links[*layer.link];
  const auto wanted = readable_values(pair.reference, link.reference);
  const auto got = readable_values(pair.candidate, link.candidate);
  if (!wanted || !got) return std::nullopt;
  if (!is_view_of_link(pair.reference, link, layer.node)) return std::pair(*wanted, *got);
  const Geometry &linked = pair.reference.geometry(link.reference),
                 &view = pair.reference.geometry(layer.node);
  return std::pair(project(*wanted, linked, view), project(*got, linked, view));
}

void add_layers(const Assessment& assessment, const CompareOptions& options, Report& report) {
  const Program& reference = assessment.reference;
  const LayerMeter meter(assessment, options.tolerance);
  const auto add = [&](std::vector<Layer>& layers, ModuleId module, int64_t run,
                       const std::vector<NamedNode>& outputs) {
    for (const NamedNode& output : outputs) {
      if (reference.numel(output.node) == 0) continue;
      layers.push_back(meter.measure_output(module, run, output));
      if (options.quotes_equal_tensors) quote_first_element(reference, layers.back());
    }
  };
  // A cache that the candidate keeps to itself is no layer, as a hidden state is.
  std::set<SnapshotId> of_layers;
  std::set<std::pair<int64_t, std::string>> waived, unanswered;
  for (const ModuleCall& call : reference.calls) {
    if (!reference.runs.contains(call.run) || call.module == reference.runs.at(call.run).module) continue;
    for (const NamedNode& output : call.outputs) of_layers.insert(reference.snapshot_id(output.node));
  }
  for (const Obligation& obligation : assessment.alignment.obligations) {
    const std::pair key(assessment.alignment.run_pairs[obligation.run_pair].run->number,
                        obligation.wanted.name);
    if (obligation.is_waived && !of_layers.contains(reference.snapshot_id(obligation.wanted.node)))
      waived.insert(key);
    if (obligation.kind == Obligation::kReturned && !obligation.is_waived &&
        !(obligation.link && assessment.metrics(*obligation.link)))
      unanswered.insert(key);
  }
  const auto add_returned = [&](std::vector<Layer>& layers, const Run& run, std::vector<NamedNode> outputs) {
    std::erase_if(outputs,
                  [&](const NamedNode& output) { return waived.contains({run.number, output.name}); });
    const size_t first = layers.size();
    add(layers, run.module, run.number, outputs);
    for (Layer& layer : std::span(layers).subspan(first)) {
      if (unanswered.contains({run.number, layer.output}))
        layer = {.place = layer.place, .output = layer.output, .shape = layer.shape, .node = layer.node};
    }
  };

  for (const ModuleCall& call : reference.calls) {
    const auto run = reference.runs.find(call.run);
    if (run == reference.runs.end()) continue;
    if (call.module == run->second.module && run->second.outputs_announced) {
      add_returned(report.layers, run->second, call.outputs);
    } else {
      add(report.layers, call.module, call.run, call.outputs);
    }
  }
  std::set<int64_t> seen;
  for (const RunPair& run_pair : assessment.alignment.run_pairs) {
    if (!run_pair.forks && seen.insert(run_pair.run->number).second)
      add_returned(report.outputs, *run_pair.run, run_pair.run->outputs);
  }
}

void apply_tolerance(const std::deque<Assessment>& assessments, const CompareOptions& options,
                     Report& report) {
  Report repeats;
  if (assessments.size() > 1) add_layers(assessments.back(), options, repeats);
  bool is_found = false;
  for (auto* layers : {&report.layers, &report.outputs, &repeats.outputs}) {
    for (Layer& layer : *layers) {
      if (layer.metrics && layers != &report.outputs)
        ++(layer.outside_tolerance > 0 ? report.obligations.differ : report.obligations.agree);
      if (layer.outside_tolerance == 0 || std::exchange(is_found, true)) continue;
      layer.at_fault = true;
      const mistake::Outside outside{layer.outside_tolerance, numel(layer.shape),
                                     options.tolerance.value_or(Tolerance())};
      (options.allowed_causes.contains(Cause::kUnknown) ? report.warnings : report.findings)
          .push_back({layer.place,
                      {.what = outside},
                      {layer.place.module},
                      {layer.place.run},
                      {{{}, layer.shape}, {{}, layer.shape}, layer.metrics.value_or(Metrics()).worst}});
    }
  }
}

void clear_unblamed_layers(Report& report) {
  std::map<size_t, const Finding*> by_link;
  for (const auto* findings : {&report.findings, &report.warnings}) {
    for (const Finding& finding : *findings) {
      for (const Witness& witness : finding.witnesses) {
        if (witness.assessment == 0) by_link.emplace(witness.link, &finding);
      }
    }
  }
  for (auto* layers : {&report.layers, &report.outputs}) {
    for (Layer& layer : *layers) {
      if (!layer.at_fault) continue;
      const auto finding = by_link.find(layer.link.value_or(0));
      const std::string& module = layer.place.module;
      const auto is_inside = [&](const std::string& named) {
        return module.empty() || named == module || named.starts_with(module + ".");
      };
      if (finding != by_link.end() && (std::ranges::any_of(finding->second->layers, is_inside) ||
                                       std::ranges::any_of(finding->second->span, is_inside)))
        continue;
      layer.at_fault = false;
      layer.own_error = NAN;
    }
  }
}

}  // namespace layerdiff
