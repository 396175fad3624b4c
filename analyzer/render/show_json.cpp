#include <nlohmann/json.hpp>

#include "analyzer/render/phrases.h"

namespace layerdiff {
namespace {

using Json = nlohmann::ordered_json;

Json run_json(int64_t run) { return run == kNoRun ? Json() : Json(run); }

Json describe(const Item& item) {
  const Geometry& geometry = item.geometry;
  return {{"name", item.name},           {"type", item.type},
          {"run", run_json(item.run)},   {"shape", geometry.shape},
          {"strides", geometry.strides}, {"dtype", info(geometry.dtype).name},
          {"device", item.device},       {"recorded", item.read != nullptr}};
}

Json as_doubles(const Array& array, size_t most) {
  const Array wide = to_doubles(array);
  const auto values = doubles(wide).first(std::min(most, doubles(wide).size()));
  return std::vector(values.begin(), values.end());
}

// Integers stay exact.
Json elements(const Array& array) {
  if (is_inexact(array.dtype)) return as_doubles(array, SIZE_MAX);
  Json list = Json::array();
  for (int64_t position = 0; position < numel(array); ++position)
    list.push_back(Json::parse(element_text(array, position)));
  return list;
}

Json describe(const Inspection& side) {
  Json json = describe(side.item);
  if (!side.statistics) return json;
  const Statistics& all = *side.statistics;
  if (all.finite > 0)
    json.update({{"min", all.min}, {"max", all.max}, {"mean", all.mean}, {"std", all.deviation}});
  json.update({{"nan", all.nan}, {"inf", all.inf}, {"first", as_doubles(side.first, kFirstValues)}});
  if (side.excerpt)
    json["slice"] = {{"shape", side.excerpt->values.shape}, {"values", elements(side.excerpt->values)}};
  return json;
}

Json describe(const Shown& shown) {
  Json json = Json::object();
  if (shown.program != nullptr) {
    const ProcessTrace& trace = shown.program->trace;
    json = {{"program", trace.property("program")}, {"libtorch", trace.property("libtorch")},
            {"runs", shown.program->runs.size()},   {"complete", trace.incomplete.empty()},
            {"stopped", trace.incomplete},          {"notes", trace.notes}};
  }
  Json& list = json[shown.operators ? "operators" : "tensors"] = Json::array();
  for (const Item& item : shown.listed) list.push_back(describe(item));
  for (const Inspection& side : shown.inspected) list.push_back(describe(side));
  for (const OperatorLine& line : shown.operators.value_or(std::vector<OperatorLine>())) {
    list.push_back(
        {{"run", run_json(line.run)}, {"module", line.module}, {"op", line.name}, {"call", line.call}});
    if (!line.backward.empty()) list.back()["backward"] = line.backward;
  }
  return json;
}

Json describe_sides(const auto& pair) {
  return {{"reference", pair.reference ? describe(*pair.reference) : Json()},
          {"candidate", pair.candidate ? describe(*pair.candidate) : Json()}};
}

std::string document(const char* key, const Json& list) {
  return Json{{key, list}}.dump(2, ' ', true, Json::error_handler_t::replace) + "\n";
}

}  // namespace

std::string to_json(const std::vector<Shown>& processes) {
  Json list = Json::array();
  for (const Shown& shown : processes) list.push_back(describe(shown));
  return document("processes", list);
}

std::string to_json(const ShownPairs& pairs) {
  Json list = Json::array();
  for (const ItemPair& pair : pairs.listed) list.push_back(describe_sides(pair));
  for (const SideBySide& pair : pairs.inspected) {
    Json& json = list.emplace_back(describe_sides(pair));
    if (const auto& metrics = pair.metrics) {
      json.update({{"identical", metrics->identical},
                   {"max_abs", metrics->max_abs},
                   {"rel_l2", metrics->rel_l2},
                   {"cosine", metrics->cosine}});
    }
  }
  return document("pairs", list);
}

}  // namespace layerdiff
