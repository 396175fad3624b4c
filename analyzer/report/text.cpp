#include <fmt/format.h>
#include <fmt/ranges.h>

#include "analyzer/report/report.h"
#include "analyzer/report/table.h"

namespace layerdiff {
namespace {

constexpr size_t kNamesListed = 8;
constexpr ptrdiff_t kContextRows = 2;

std::string module_label(const std::string& module) { return module.empty() ? "<model>" : module; }

std::string describe(const Place& place) {
  std::string text = place.module.empty() ? "the model's own code" : place.module;
  if (!place.type.empty()) text += " (" + place.type + ")";
  if (place.model) text += " of " + *place.model;
  text += fmt::format(", run {}", place.run);
  if (place.rank) text += fmt::format(", rank {}", *place.rank);
  return printable(text);
}

template <typename T>
std::string listed(const std::vector<T>& items) {
  const size_t shown = std::min(items.size(), kNamesListed);
  return fmt::format("{}{}", fmt::join(std::span(items).first(shown), ", "),
                     shown < items.size() ? fmt::format(" and {} more", items.size() - shown) : "");
}

std::string output_error(const Report& report) {
  const Metrics* worst = nullptr;
  for (const Layer& output : report.outputs) {
    if (output.metrics &&
        (worst == nullptr || worst->identical || output.metrics->deviation > worst->deviation))
      worst = &*output.metrics;
  }
  if (worst == nullptr) return "the model's outputs could not be compared element by element";
  if (worst->identical) return "the model output is bit-identical";
  if (worst->tally.non_finite_mismatches > 0) {
    return fmt::format("{} values of the model output are NaN or Inf on one side only",
                       worst->tally.non_finite_mismatches);
  }
  return fmt::format("the model output is off by rel {:.1e}, max abs {:.1e}", worst->rel_l2, worst->max_abs);
}

std::string own_error(const Layer& layer) {
  if (!layer.metrics) return "not compared";
  if (layer.at_fault)
    return std::isfinite(layer.own_error) ? fmt::format("{:.3g} x eps", layer.own_error) : "differs";
  if (layer.metrics->identical) return "identical";
  return layer.is_rounding ? "rounding" : "inherited";
}

std::string layer_table(std::span<const Layer> layers, const Layer* marked, bool in_full) {
  std::vector<Row> rows{{"  layer", "shape", "max abs", "rel L2", "own error"}};
  if (in_full) rows[0].insert(rows[0].end(), {"run", "cosine", "NaN", "Inf", "worst element"});
  for (const Layer& layer : layers) {
    const Metrics metrics = layer.metrics.value_or(Metrics());
    const auto figure = [&](double value) { return layer.metrics ? fmt::format("{:.1e}", value) : "-"; };
    const std::string name =
        module_label(layer.place.module) + (layer.output.empty() ? "" : ":" + layer.output);
    Row& row = rows.emplace_back(Row{(&layer == marked ? "> " : "  ") + name, to_string(layer.shape),
                                     figure(metrics.max_abs), figure(metrics.rel_l2), own_error(layer)});
    if (!in_full || !layer.metrics) continue;
    const Tally& tally = metrics.tally;
    row.insert(row.end(), {std::to_string(layer.place.run), fmt::format("{:.6f}", metrics.cosine),
                           fmt::format("{}/{}", tally.reference_nan, tally.candidate_nan),
                           fmt::format("{}/{}", tally.reference_inf, tally.candidate_inf),
                           fmt::format("{} {:.7g} / {:.7g}", to_string(metrics.worst_index),
                                       metrics.worst_reference, metrics.worst_candidate)});
  }
  return to_table(rows);
}

std::string surroundings(const Report& report, const Finding& finding) {
  const auto& layers = report.layers;
  const auto is_there = [&](const Layer& layer) {
    return layer.place.module == finding.place.module && layer.place.run == finding.place.run &&
           layer.place.rank == finding.place.rank;
  };
  auto found =
      std::ranges::find_if(layers, [&](const Layer& layer) { return is_there(layer) && layer.at_fault; });
  if (found == layers.end()) found = std::ranges::find_if(layers, is_there);
  if (found == layers.end()) return {};
  const auto first = found - std::min(kContextRows, found - layers.begin());
  const auto last = found + std::min(kContextRows + 1, layers.end() - found);
  std::string text = "\n" + layer_table({first, last}, &*found, false);
  if (const auto& metrics = found->metrics; metrics && !metrics->identical) {
    text += fmt::format("  worst element {}: {:.7g} in the reference, {:.7g} here; cosine {:.7f}\n",
                        to_string(metrics->worst_index), metrics->worst_reference, metrics->worst_candidate,
                        metrics->cosine);
  }
  return text;
}

std::string details(const Finding& finding, const std::string& effect) {
  std::vector<Row> rows{{"  cause", fmt::format("{} [{}]", finding.message, finding.cause)}};
  const auto add = [&](const char* label, const std::string& text) {
    if (!text.empty()) rows.push_back({std::string("  ") + label, text});
  };
  add("proof", finding.proof);
  add("fix", finding.fix);
  add("effect", effect);
  if (finding.layers.size() > 1) add("layers", listed(finding.layers));
  if (finding.runs.size() > 1) add("runs", listed(finding.runs));
  add("yours", finding.candidate_source);
  add("theirs", finding.reference_source);
  return to_table(rows);
}

std::string coverage(const Report& report) {
  std::vector<std::string> missing;
  for (const Layer& layer : report.layers) {
    const std::string name = module_label(layer.place.module);
    if (!layer.metrics && std::ranges::find(missing, name) == missing.end()) missing.push_back(name);
  }
  const size_t count = report.findings.size();
  std::string text =
      fmt::format("{} of {} reference outputs compared; {}.\n", report.compared_count(), report.layers.size(),
                  count == 0   ? "no fault found"
                  : count == 1 ? "no other fault"
                               : fmt::format("{} faults", count));
  if (!missing.empty()) text += "Not compared: " + printable(listed(missing)) + "\n";
  return text;
}

}  // namespace

std::string to_text(const Report& report, bool all_layers) {
  std::string text;
  if (report.verdict() == Verdict::kMatch) text = "MATCH: " + output_error(report) + "\n";
  if (report.verdict() == Verdict::kInconclusive)
    text = "INCONCLUSIVE: " + printable(report.doubts[0]) + "\n";
  for (const Finding& finding : report.findings) {
    const bool is_first = &finding == report.findings.data();
    text += (is_first ? "DIVERGED at " : "\nAlso at ") + describe(finding.place) + "\n\n";
    text += details(finding, is_first ? output_error(report) : "") + surroundings(report, finding);
  }
  for (const Finding& warning : report.warnings)
    text += "\nWarning at " + describe(warning.place) + "\n\n" + details(warning, "");
  if (all_layers) text += "\n" + layer_table(report.layers, nullptr, true);

  text += "\n" + coverage(report);
  const bool is_inconclusive = report.verdict() == Verdict::kInconclusive;
  if (is_inconclusive && !report.outputs.empty()) text += "Note: " + output_error(report) + "\n";
  for (const auto& remarks :
       {std::span(report.doubts).subspan(is_inconclusive ? 1 : 0), std::span(report.notes)}) {
    for (const std::string& remark : remarks) text += "Note: " + printable(remark) + "\n";
  }
  for (const Difference& difference : report.differences) {
    text += printable(fmt::format("Setting: {} is {} here and {} in the reference", difference.setting,
                                  difference.candidate, difference.reference)) +
            "\n";
  }
  return text;
}

}  // namespace layerdiff
