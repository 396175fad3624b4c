#include "analyzer/render/page/page_data.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <numeric>
#include <ranges>

namespace layerdiff {
namespace {

using Json = nlohmann::json;

constexpr size_t kLongestText = 2000;
constexpr size_t kFindingBytes = 150'000;  // and as much again for warnings
constexpr size_t kRemarkBytes = 50'000;    // for each of the three kinds
constexpr size_t kRowBytes = kOverviewBytes - 2 * kFindingBytes - 3 * kRemarkBytes - 100'000;
constexpr int kMetricDigits = 9, kPlotDigits = 3;

// No '<' is left, so no name can close the element or open a comment.
std::string encoded(const Json& json) {
  std::string safe;
  for (const char letter : json.dump(-1, ' ', false, Json::error_handler_t::replace)) {
    if (letter == '<') {
      safe += "\\u003c";
    } else {
      safe += letter;
    }
  }
  return safe;
}

std::string clipped(const std::string& text) {
  return text.size() > kLongestText ? fmt::format("{}...", std::string_view(text).substr(0, kLongestText))
                                    : text;
}

// JavaScript's Number() reads the strings.
Json number(double value, int digits = kMetricDigits) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  const double rounded = to_digits(value, digits);
  return std::isfinite(rounded) ? rounded : value;
}

template <typename Items>
Json each(const Items& items, const auto& convert) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(convert(item));
  return list;
}

// The first items that fit, and how many do not.
template <typename Items>
Json fitted(const Items& items, size_t bytes, const auto& convert) {
  Json shown = Json::array();
  for (const auto& item : items) {
    Json json = convert(item);
    const size_t size = encoded(json).size() + 1;
    if (size > bytes) break;
    bytes -= size;
    shown.push_back(std::move(json));
  }
  return {{"omitted", items.size() - shown.size()}, {"shown", shown}};
}

std::string base64(std::span<const uint8_t> bytes) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  unsigned held = 0, count = 0;
  for (const uint8_t byte : bytes) {
    held = held << 8 | byte;
    for (count += 8; count >= 6; count -= 6) text += kDigits[held >> (count - 6) & 63];
  }
  if (count > 0) text += kDigits[held << (6 - count) & 63];
  return text;
}

Json describe(Range range) { return {number(range.low), number(range.high)}; }

Json describe(const std::optional<ShownOperator>& shown) {
  if (!shown) return nullptr;
  return {{"name", clipped(shown->name)},
          {"arguments", each(shown->arguments, [](const ShownArgument& argument) {
             return Json::array({clipped(argument.name), clipped(argument.value), argument.differs});
           })}};
}

Json describe(const Profile& profile) {
  const auto plotted = [](double value) { return number(value, kPlotDigits); };
  return {{"dim", profile.dim},
          {"size", profile.size},
          {"group", profile.group},
          {"worst", profile.worst},
          {"maxAbs", each(profile.max_abs, plotted)},
          {"rms", each(profile.rms, plotted)},
          {"nonFinite", profile.non_finite}};
}

Json describe(const HeatMaps& maps) {
  return {{"plane", maps.plane},
          {"origin", maps.origin},
          {"rowDim", maps.row_dim ? Json(*maps.row_dim) : Json()},
          {"columnDim", maps.column_dim},
          {"rows", maps.rows},
          {"columns", maps.columns},
          {"rowGroup", maps.row_group},
          {"columnGroup", maps.column_group},
          {"range", describe(maps.values)},
          {"largestDifference", number(maps.largest_difference)},
          {"reference", base64(maps.reference)},
          {"candidate", base64(maps.candidate)},
          {"difference", base64(maps.difference)}};
}

Json describe(const Plots& plots) {
  return {{"values",
           {{"range", describe(plots.values.range)},
            {"reference", plots.values.reference},
            {"candidate", plots.values.candidate}}},
          {"errors",
           {{"firstExponent", plots.errors.first_exponent},
            {"counts", plots.errors.counts},
            {"equal", plots.errors.equal}}},
          {"profiles", each(plots.profiles, [](const Profile& profile) { return describe(profile); })},
          {"maps", describe(plots.maps)}};
}

Json describe(const std::optional<Picture>& picture) {
  if (!picture) return nullptr;
  return {{"shape", picture->shape},
          {"width", picture->width},
          {"height", picture->height},
          {"range", describe(picture->range)},
          {"pixels", base64(picture->pixels)}};
}

// A list and not an object, since there may be tens of thousands. page/data.js names the fields.
Json describe(const Metrics& metrics) {
  const Tally& tally = metrics.tally;
  return {number(metrics.max_abs),
          number(metrics.rel_l2),
          number(metrics.cosine),
          metrics.worst_index,
          number(metrics.worst_reference),
          number(metrics.worst_candidate),
          tally.reference_nan,
          tally.candidate_nan,
          tally.reference_inf,
          tally.candidate_inf,
          tally.non_finite_mismatches};
}

Json describe(const PageRow& row, size_t index) {
  const Layer& layer = row.layer;
  const Place& place = layer.place;
  return {index,
          row.process,
          place.rank ? Json(*place.rank) : Json(),
          clipped(place.model.value_or("")),
          place.run,
          step_name(place.generation_step),
          clipped(place.module),
          clipped(layer.output),
          clipped(place.type),
          layer.shape,
          row.standing,
          layer.metrics ? describe(*layer.metrics) : Json(),
          number(row.own_deviation, kPlotDigits),
          number(layer.own_error),
          row.detail ? Json(*row.detail) : Json()};
}

Json describe_rows(const PageContents& contents) {
  const std::vector<size_t> remoteness = remoteness_of(contents.rows, contents.report);
  std::vector<size_t> order(contents.rows.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t index) { return remoteness[index]; });
  return fitted(order, kRowBytes, [&](size_t index) { return describe(contents.rows[index], index); });
}

Json describe_findings(const PageContents& contents, const std::vector<Finding>& findings) {
  return fitted(findings, kFindingBytes, [&](const Finding& finding) {
    const auto row = row_of(contents.rows, finding);
    const auto fact = [](const auto& pair) { return Json::array({pair.first, clipped(pair.second)}); };
    return Json{{"place", clipped(place_phrase(contents.report, finding.place))},
                {"cause", id_of(finding.explanation.cause)},
                {"facts", each(facts_of(contents.report, finding), fact)},
                {"row", row ? Json(*row) : Json()}};
  });
}

}  // namespace

std::string detail_json(const Detail& detail) {
  const auto both = [](const OperatorPair& pair) {
    return Json::array({describe(pair.reference), describe(pair.candidate)});
  };
  Json json{{"operators", each(detail.provenance.operators, both)},
            {"omittedOperators", detail.provenance.omitted},
            {"dimensions", detail.dimension_names}};
  if (detail.plots) json["plots"] = describe(*detail.plots);
  if (detail.reference_picture || detail.candidate_picture)
    json["pictures"] = Json::array({describe(detail.reference_picture), describe(detail.candidate_picture)});
  if (detail.part_shape) json["partShape"] = *detail.part_shape;
  if (detail.candidate_shape) json["candidateShape"] = *detail.candidate_shape;
  return encoded(json);
}

std::string page_json(const PageContents& contents) {
  const Report& report = contents.report;
  const auto word = [&](int standing) { return standing_word(report, static_cast<Standing>(standing)); };
  const auto setting = [](const SettingDifference& difference) {
    return clipped(setting_phrase(difference));
  };
  const Json overview{
      {"verdict", report.verdict()},
      {"byName", report.by_name},
      {"reference", clipped(contents.reference)},
      {"candidate", clipped(contents.candidate)},
      {"version", LAYERDIFF_VERSION},
      {"outcome", output_phrase(report)},
      {"coverage", coverage_phrase(report)},
      {"standings", each(std::views::iota(0, static_cast<int>(Standing::kNotCompared) + 1), word)},
      {"findings", describe_findings(contents, report.findings)},
      {"warnings", describe_findings(contents, report.warnings)},
      {"doubts", fitted(sentences_of(report.doubts), kRemarkBytes, clipped)},
      {"notes", fitted(sentences_of(report.notes), kRemarkBytes, clipped)},
      {"settings", fitted(report.differences, kRemarkBytes, setting)},
      {"rows", describe_rows(contents)}};
  return fmt::format(R"({{"overview":{},"details":{}}})", encoded(overview), contents.details);
}

}  // namespace layerdiff
