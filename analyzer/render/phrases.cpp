#include "analyzer/render/phrases.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "analyzer/formats/lookup.h"
#include "analyzer/render/mistakes.h"

namespace layerdiff {
namespace {

std::string tensors_phrase(const Report& report) {
  if (report.compared_count() == 0) return "no tensors could be compared element by element";
  double rel_l2 = 0, max_abs = 0;
  int64_t non_finite = 0;
  bool are_identical = true;
  for (const Layer& layer : report.layers) {
    if (!layer.metrics) continue;
    rel_l2 = std::max(rel_l2, layer.metrics->rel_l2);
    max_abs = std::max(max_abs, layer.metrics->max_abs);
    non_finite += layer.metrics->tally.non_finite_mismatches;
    are_identical &= layer.metrics->identical;
  }
  if (are_identical) return "the tensors are bit-identical";
  if (non_finite > 0) return fmt::format("{} values are NaN or Inf on one side only", non_finite);
  return fmt::format("the tensors differ by at most rel {:.1e}, max abs {:.1e}", rel_l2, max_abs);
}

bool is_beneath_quantization(const Report& report, const Finding& finding) {
  const auto is_scheme = [](const Finding& it) { return it.explanation.cause == Cause::kQuantization; };
  return !is_scheme(finding) &&
         (std::ranges::any_of(report.findings, is_scheme) || std::ranges::any_of(report.warnings, is_scheme));
}

}  // namespace

Standing standing_of(const Layer& layer) {
  if (layer.at_fault) return Standing::kAtFault;
  if (!layer.metrics) return Standing::kNotCompared;
  if (layer.metrics->identical) return Standing::kIdentical;
  if (layer.is_rounding) return Standing::kRounding;
  return layer.is_unchecked ? Standing::kUnchecked : Standing::kInherited;
}

const char* standing_word(const Report& report, Standing standing) {
  constexpr std::array kWords{"identical", "rounding",     "inherited", "unchecked",
                              "differs",   "not compared", "warning"};
  if (report.by_name && standing == Standing::kRounding) return "within tolerance";
  if (report.by_name && standing == Standing::kInherited) return "differs";
  return kWords[static_cast<size_t>(standing)];
}

std::string layer_label(const Layer& layer) {
  return (layer.place.module.empty() ? "<model>" : layer.place.module) +
         (layer.output.empty() ? "" : ":" + layer.output);
}

std::string place_phrase(const Report& report, const Place& place) {
  std::string text = place.module.empty() ? "the model's own code" : place.module;
  if (!place.type.empty()) text += " (" + place.type + ")";
  if (place.model) text += " of " + *place.model;
  if (const auto& step = place.training_step)
    text += fmt::format(", step {} ({})", step->first, phase_name(step->second));
  else if (!report.by_name || place.run != 0)
    text += fmt::format(", run {}", place.run);
  if (place.generation_step >= 0) text += " (" + step_name(place.generation_step) + ")";
  if (place.rank) text += fmt::format(", rank {}", *place.rank);
  return text;
}

std::string output_phrase(const Report& report) {
  if (report.by_name) return tensors_phrase(report);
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
  if (worst->is_estimate) return fmt::format("the model output is off by about rel {:.0e}", worst->rel_l2);
  return fmt::format("the model output is off by rel {:.1e}, max abs {:.1e}", worst->rel_l2, worst->max_abs);
}

std::string outcome_phrase(const Report& report) {
  std::string text = output_phrase(report);
  if (const size_t steps = report.losses.size(); steps > 0 && report.verdict() == Verdict::kMatch)
    text = fmt::format("the gradients and updates of {} training step{} agree; {}", steps,
                       steps == 1 ? "" : "s", text);
  for (const remark::Any& remark : report.left_out) {
    if (std::holds_alternative<remark::Accepted>(remark)) text += "; " + sentence_of(remark);
  }
  return text;
}

std::string match_phrase(const Report& report) {
  Names parts;
  for (const auto* remarks : {&report.left_out, &report.notes}) {
    for (const remark::Any& remark : *remarks) {
      std::string part = std::holds_alternative<remark::SeparateWays>(remark) ? "post-processing" : "";
      if (const auto* spare = std::get_if<remark::NotReturned>(&remark))
        part = "the output " + listed(spare->outputs, 3);
      if (const auto* skipped = std::get_if<remark::SkippedRuns>(&remark))
        part = skipped->side == Side::kReference ? "the reference's warm-up or repeated calls"
                                                 : "further calls of your program";
      if (const auto* rest = std::get_if<remark::RestOfTrace>(&remark))
        part = fmt::format("{} of the trace's {} tensors", rest->left, rest->total);
      if (!part.empty() && std::ranges::count(parts, part) == 0) parts.push_back(part);
    }
  }
  if (const size_t missing = report.layers.size() - report.compared_count(); missing > 0)
    parts.push_back(fmt::format("{} of {} layers", missing, report.layers.size()));
  const size_t warnings = report.warnings.size();
  return outcome_phrase(report) +
         (parts.empty() ? "" : fmt::format("; left out: {}", fmt::join(parts, ", "))) +
         (warnings == 0 ? "" : fmt::format("; {} warning{}", warnings, warnings == 1 ? "" : "s"));
}

Names notes_of(const Report& report) {
  Names notes = sentences_of(report.left_out);
  std::ranges::move(sentences_of(report.notes), std::back_inserter(notes));
  return notes;
}

std::string coverage_phrase(const Report& report) {
  if (report.by_name) {
    const auto differing = std::ranges::count_if(report.layers, [](const Layer& layer) {
      return standing_of(layer) == Standing::kAtFault || standing_of(layer) == Standing::kInherited;
    });
    return fmt::format("{} of {} reference tensors compared; {} differ{}.", report.compared_count(),
                       report.layers.size(), differing, differing == 1 ? "s" : "");
  }
  const size_t count = report.findings.size();
  return fmt::format("{} of {} reference outputs compared; {}.", report.compared_count(),
                     report.layers.size(),
                     count == 0   ? "no fault found"
                     : count == 1 ? "no other fault"
                                  : fmt::format("{} faults", count));
}

std::string setting_phrase(const SettingDifference& difference) {
  return fmt::format("{} is {} here and {} in the reference", difference.setting, difference.candidate,
                     difference.reference);
}

std::vector<std::pair<std::string, std::string>> facts_of(const Report& report, const Finding& finding) {
  std::vector<std::pair<std::string, std::string>> facts;
  const auto add = [&](const char* label, const std::string& text) {
    if (!text.empty()) facts.emplace_back(label, text);
  };
  const Wording wording = wording_of(finding);
  add("cause", fmt::format("{} [{}]", wording.message, id_of(finding.explanation.cause)));
  add("proof", wording.proof);
  add("fix", wording.fix);
  add("hint", wording.hint);
  if (&finding == report.findings.data() && !report.by_name && report.losses.empty())
    add("effect",
        output_phrase(report) + (is_beneath_quantization(report, finding) ? ", quantisation included" : ""));
  Names layers = finding.layers;
  std::ranges::replace(layers, std::string(), "<model>");
  if (layers.size() > 1) add("layers", listed(layers));
  if (finding.runs.size() > 1) add("runs", listed(finding.runs));
  if (finding.node) add("node", node_phrase(*finding.node));
  if (finding.node) add("gguf", file_phrase(*finding.node));
  add("yours", finding.candidate_source);
  add("theirs", finding.reference_source);
  return facts;
}

std::string listed(std::span<const std::string> items, size_t most) {
  const size_t shown = std::min(items.size(), most);
  return fmt::format("{}{}", fmt::join(items.first(shown), ", "),
                     shown < items.size() ? fmt::format(" and {} more", items.size() - shown) : "");
}

std::string listed(std::span<const int64_t> numbers) {
  Names items(numbers.size());
  std::ranges::transform(numbers, items.begin(), [](int64_t number) { return std::to_string(number); });
  return listed(items);
}

std::string step_name(int64_t generation_step) {
  if (generation_step <= 0) return generation_step == 0 ? "prefill" : "";
  return "decode step " + std::to_string(generation_step);
}

const char* phase_name(Phase phase) {
  return std::array{"forward", "loss", "backward", "update"}.at(static_cast<size_t>(phase));
}

std::string suggestion(const Names& nearest) {
  return nearest.empty() ? "" : fmt::format("; did you mean '{}'?", fmt::join(nearest, "' or '"));
}

Error no_such_tensor(const fs::path& source, std::string_view name, std::span<const std::string> names,
                     std::optional<int64_t> missing_in_run) {
  std::string help =
      missing_in_run ? fmt::format(" in run {}", *missing_in_run) : suggestion(nearest_names(name, names));
  if (!help.ends_with('?')) help += fmt::format("; `layerdiff show {}` lists them", source.string());
  return Error{fmt::format("{} has no tensor named '{}'{}", source.string(), name, help)};
}

bool in_same_run(const Place& a, const Place& b) { return a.run == b.run && a.rank == b.rank; }

bool hands_on_fault(const Layer& layer, const Layer& before) {
  return layer.at_fault && before.at_fault && layer.link && layer.link == before.link &&
         in_same_run(layer.place, before.place);
}

std::optional<size_t> layer_of(std::span<const Layer> layers, const Finding& finding) {
  std::optional<size_t> first;
  for (size_t index = 0; index < layers.size(); ++index) {
    const Layer& layer = layers[index];
    if (!in_same_run(layer.place, finding.place) || layer.place.module != finding.place.module) continue;
    if (layer.at_fault) return index;
    if (!first) first = index;
  }
  return first;
}

}  // namespace layerdiff
