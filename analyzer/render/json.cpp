#include <nlohmann/json.hpp>

#include <fmt/format.h>

#include "analyzer/render/phrases.h"
#include "common/split.h"

namespace layerdiff {
namespace {

using Json = nlohmann::ordered_json;

Json describe(const Place& place) {
  Json json{{"module", place.module}, {"type", place.type}, {"run", place.run}};
  if (place.model) json["model"] = *place.model;
  if (place.rank) json["rank"] = *place.rank;
  if (place.generation_step >= 0) json["step"] = step_name(place.generation_step);
  if (const auto& step = place.training_step)
    json.update({{"training_step", step->first}, {"phase", phase_name(step->second)}});
  return json;
}

Json describe(const Losses& losses) {
  return {{"reference", losses.reference}, {"candidate", losses.candidate}};
}

Json describe(const Sensitivity& it) {
  return {{"module", it.module}, {"own_error", it.own_error}, {"effect", it.effect}};
}

Json describe(const Finding& finding) {
  const Wording wording = wording_of(finding);
  Json json = describe(finding.place), difference = Json::array();
  for (const auto& [reference, candidate] : lines_of(finding.difference))
    difference.push_back({{"reference", reference}, {"candidate", candidate}});
  json.update({{"op", finding.op},
               {"cause", id_of(finding.explanation.cause)},
               {"message", wording.message},
               {"proved", finding.explanation.proof.has_value()},
               {"proof", wording.proof},
               {"fix", wording.fix},
               {"hint", wording.hint},
               {"difference", difference},
               {"layers", finding.layers},
               {"runs", finding.runs},
               {"source", {{"reference", finding.reference_source}, {"candidate", finding.candidate_source}}},
               {"operators",
                {{"reference", finding.reference_operators}, {"candidate", finding.candidate_operators}}}});
  if (const auto& node = finding.node; node && !node->op.empty())
    json["node"] = {{"name", node->name}, {"op", node->op}, {"attributes", node->attributes}};
  if (const auto& node = finding.node; node && node->is_ggml)
    json["gguf"] = {{"tensors", node->tensors}, {"keys", node->keys}};
  return json;
}

Json describe(const Layer& layer) {
  Json json = describe(layer.place);
  json.update({{"output", layer.output}, {"shape", layer.shape}});
  if (!layer.metrics) return json;
  const Metrics& metrics = *layer.metrics;
  const Tally& tally = metrics.tally;
  json.update({{"identical", metrics.identical},
               {"max_abs", metrics.max_abs},
               {"rel_l2", metrics.rel_l2},
               {"cosine", metrics.cosine},
               {"nan", {{"reference", tally.reference_nan}, {"candidate", tally.candidate_nan}}},
               {"inf", {{"reference", tally.reference_inf}, {"candidate", tally.candidate_inf}}},
               {"worst",
                {{"index", metrics.worst.index},
                 {"reference", metrics.worst.reference},
                 {"candidate", metrics.worst.candidate}}},
               {"at_fault", layer.at_fault},
               {"own_error", layer.own_error}});
  return json;
}

Json describe(const SettingDifference& difference) {
  return {{"setting", difference.setting},
          {"reference", difference.reference},
          {"candidate", difference.candidate}};
}

template <typename T>
Json describe_all(const std::vector<T>& items, const auto& is_kept) {
  Json list = Json::array();
  for (const T& item : items) {
    if (is_kept(item)) list.push_back(describe(item));
  }
  return list;
}

// In ASCII, so that no name steers a terminal.
std::string dumped(const Json& json) { return json.dump(2, ' ', true, Json::error_handler_t::replace); }

// One at a time, since a long run has very many, and a tree of them all would take several times their text.
void append_layers(const char* field, const std::vector<Layer>& layers, std::string& text) {
  text += fmt::format(",\n  \"{}\": [", field);
  for (const Layer& layer : layers) {
    if (!layer.metrics) continue;
    if (text.back() != '[') text += ',';
    const std::string item = dumped(describe(layer));
    for (const std::string_view line : split(item, '\n')) text.append("\n    ").append(line);
  }
  text += text.back() == '[' ? "]" : "\n  ]";
}

}  // namespace

std::string to_json(const Report& report) {
  const auto any = [](const auto&) { return true; };
  const auto is_compared = [](const Layer& layer) { return layer.metrics.has_value(); };
  Json head(
      {{"verdict", std::array{"match", "diverged", "inconclusive"}[static_cast<size_t>(report.verdict())]},
       {"findings", describe_all(report.findings, any)},
       {"warnings", describe_all(report.warnings, any)},
       {"coverage",
        {{"reference", report.layers.size()},
         {"compared", report.compared_count()},
         {"missing", describe_all(report.layers, std::not_fn(is_compared))}}},
       {"obligations",
        {{"agree", report.obligations.agree},
         {"differ", report.obligations.differ},
         {"open", report.obligations.open}}},
       {"doubts", doubts_of(report)},
       {"notes", notes_of(report)},
       {"differences", describe_all(report.differences, any)},
       {"losses", describe_all(report.losses, any)}});
  if (report.sensitivity) head["sensitivity"] = describe_all(*report.sensitivity, any);
  std::string text = dumped(head);
  text.resize(text.rfind('\n'));
  append_layers("outputs", report.outputs, text);
  append_layers("layers", report.layers, text);
  text += "\n}\n";
  return text;
}

}  // namespace layerdiff
