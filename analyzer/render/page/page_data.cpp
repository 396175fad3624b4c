#include "analyzer/render/page/page_data.h"

#include <fmt/format.h>

#include <ranges>

namespace layerdiff {
namespace {

constexpr size_t kLongestText = 2000;
constexpr size_t kFindingBytes = 150'000;  // and as much again for warnings
constexpr size_t kRemarkBytes = 50'000;    // for each of the five kinds, and for the sensitivity
constexpr size_t kRowBytes = kOverviewBytes - 2 * kFindingBytes - 6 * kRemarkBytes - 50'000;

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

// A list and not an object, since there may be tens of thousands. assets/data.js names the fields.
Json describe(const Metrics& metrics) {
  const Tally& tally = metrics.tally;
  return {number(metrics.max_abs),
          number(metrics.rel_l2),
          number(metrics.cosine),
          metrics.worst.index,
          number(metrics.worst.reference),
          number(metrics.worst.candidate),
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

Json describe_rows(const Report& report, std::span<const PageRow> rows) {
  return fitted(nearest_first(remoteness_of(rows, report)), kRowBytes,
                [&](size_t index) { return describe(rows[index], index); });
}

Json describe_findings(const Report& report, std::span<const PageRow> rows,
                       const std::vector<Finding>& findings) {
  return fitted(findings, kFindingBytes, [&](const Finding& finding) {
    const auto row = row_of(rows, finding);
    const auto fact = [](const auto& pair) { return Json::array({pair.first, clipped(pair.second)}); };
    const auto line = [](const DifferenceLine& it) {
      return Json::array({clipped(it.reference), clipped(it.candidate)});
    };
    return Json{{"place", clipped(place_phrase(report, finding.place))},
                {"cause", id_of(finding.explanation.cause)},
                {"facts", each(facts_of(report, finding), fact)},
                {"difference", each(lines_of(finding.difference), line)},
                {"row", row ? Json(*row) : Json()}};
  });
}

// At most some hundreds of points, and the step at fault.
Json describe_losses(const Report& report) {
  constexpr size_t kPoints = 500;
  Json points = Json::array();
  for (size_t step = 0; step < report.losses.size(); step += report.losses.size() / kPoints + 1)
    points.push_back({step, report.losses[step].reference, report.losses[step].candidate});
  Json described{{"points", points}, {"atFault", nullptr}};
  for (const Finding& first : report.findings | std::views::take(1)) {
    if (const auto& step = first.place.training_step) described["atFault"] = step->first;
  }
  return described;
}

}  // namespace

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
Json number(double value, int digits) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  const double rounded = to_digits(value, digits);
  return std::isfinite(rounded) ? rounded : value;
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

Json overview_of(const Report& report, std::span<const PageRow> rows) {
  const auto word = [&](int standing) { return standing_word(report, static_cast<Standing>(standing)); };
  const auto setting = [](const SettingDifference& difference) {
    return clipped(setting_phrase(difference));
  };
  const auto ranked = [](const Sensitivity& it) {
    return Json::array({clipped(it.module), number(it.own_error), number(it.effect)});
  };
  std::vector<remark::Any> forks;
  std::ranges::copy_if(report.notes, std::back_inserter(forks),
                       [](const remark::Any& note) { return std::holds_alternative<remark::Fork>(note); });
  return {
      {"verdict", report.verdict()},
      {"byName", report.by_name},
      {"version", LAYERDIFF_VERSION},
      {"outcome",
       clipped(report.verdict() == Verdict::kMatch ? match_phrase(report) : outcome_phrase(report))},
      {"forks", fitted(sentences_of(forks), kRemarkBytes, clipped)},
      {"coverage", coverage_phrase(report)},
      {"leftOut", fitted(sentences_of(report.left_out), kRemarkBytes, clipped)},
      {"standings", each(std::views::iota(0, static_cast<int>(Standing::kWarning) + 1), word)},
      {"findings", describe_findings(report, rows, report.findings)},
      {"warnings", describe_findings(report, rows, report.warnings)},
      {"doubts", fitted(doubts_of(report), kRemarkBytes, clipped)},
      {"notes", fitted(notes_of(report), kRemarkBytes, clipped)},
      {"settings", fitted(report.differences, kRemarkBytes, setting)},
      {"losses", describe_losses(report)},
      {"sensitivity", fitted(report.sensitivity.value_or(std::vector<Sensitivity>()), kRemarkBytes, ranked)},
      {"rows", describe_rows(report, rows)}};
}

}  // namespace layerdiff
