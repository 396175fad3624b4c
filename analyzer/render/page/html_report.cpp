#include "analyzer/render/page/html_report.h"

#include <fmt/format.h>

#include "analyzer/compare/layers.h"
#include "analyzer/render/page/page_data.h"

namespace layerdiff {
namespace {

// assets/ as one file, cut where the data goes.
#include "page.inc"

constexpr size_t kDetailBytes = 5'000'000;
static_assert(sizeof kPageHead + kOverviewBytes + kDetailBytes + sizeof kPageTail < 10'000'000);

// Plots stop after this many elements in a process, so that the page never takes much longer than the
// comparison. The rows next to a finding get theirs regardless.
constexpr int64_t kPlottedElements = 300'000'000;
constexpr size_t kNear = 4;
constexpr int64_t kNearMapSide = 128, kMapSide = 56;
constexpr int64_t kNearPictureSide = 256, kPictureSide = 96;

bool is_near(size_t remoteness) { return remoteness % kFarFromFindings < kNear; }

void add_plots(Json& detail, const Array& reference, const Array& candidate, size_t remoteness) {
  if (!comparable(reference, candidate) || numel(reference) == 0) return;
  detail["plots"] = plots_of(reference, candidate, is_near(remoteness) ? kNearMapSide : kMapSide);
}

void add_pictures(Json& detail, const Layer& layer, const Array& reference, const Array& candidate,
                  size_t remoteness) {
  const int64_t item =
      layer.metrics && !layer.metrics->worst.index.empty() ? layer.metrics->worst.index[0] : 0;
  const int64_t side = is_near(remoteness) ? kNearPictureSide : kPictureSide;
  const Json pictures = Json::array({picture_of(reference, item, side), picture_of(candidate, item, side)});
  if (!pictures[0].is_null() || !pictures[1].is_null()) detail["pictures"] = pictures;
  if (!pictures[0].is_null()) detail["dimensions"] = picture_dimensions(reference);
}

// All that the page shows of a chosen layer beyond its metrics.
Json detail_of(const Assessment& assessment, const PageRow& row, size_t link, size_t remoteness) {
  const Layer& layer = row.layer;
  Json detail = provenance_of(assessment, link, row.steps);
  detail["dimensions"] = Json::array();
  const Link& linked = assessment.links[link];
  if (linked.misshapen) detail["candidateShape"] = assessment.candidate.shape(linked.candidate);
  if (linked.misshapen && !row.is_input) return detail;
  const auto values = layer_values(assessment, layer);
  if (!values) return detail;
  const auto& [wanted, got] = *values;
  if (!linked.misshapen) add_plots(detail, wanted, got, remoteness);
  if (wanted.shape != layer.shape) detail["partShape"] = wanted.shape;
  detail["dimensions"] = dimension_names(assessment.reference, layer.node, wanted.shape);
  if (row.is_input) add_pictures(detail, layer, wanted, got, remoteness);
  return detail;
}

// Only the whole report knows which ranks merely receive another's fault.
void acquit_receiving_ranks(const Report& report, std::vector<PageRow>& rows) {
  std::set<std::optional<int64_t>> accused{std::nullopt};
  for (const auto* findings : {&report.findings, &report.warnings}) {
    for (const Finding& finding : *findings) accused.insert(finding.place.rank);
  }
  for (PageRow& row : rows) {
    if (row.standing != Standing::kAtFault || accused.contains(row.layer.place.rank)) continue;
    row.standing = Standing::kInherited;
    row.own_deviation = NAN;
  }
}

}  // namespace

size_t HtmlReport::keep(size_t remoteness, std::string detail) {
  const size_t key = next_key_++;
  detail = fmt::format(R"("{}":{})", key, detail);
  detail_bytes_ += detail.size() + 1;
  details_.emplace(std::pair(remoteness, key), std::move(detail));
  while (detail_bytes_ > kDetailBytes) {
    const auto dropped = details_.extract(std::prev(details_.end()));
    detail_bytes_ -= dropped.mapped().size() + 1;
    nearest_dropped_ = std::min(nearest_dropped_, dropped.key().first);
  }
  return key;
}

void HtmlReport::inspect(const Assessment& assessment, const Report& report) {
  std::vector<PageRow> rows = rows_of(assessment, report);
  const std::vector<size_t> remoteness = remoteness_of(rows, report);
  const std::vector<size_t> order = nearest_first(remoteness);

  std::map<std::tuple<size_t, NodeId, bool>, size_t> keys;  // a container returns its last layer's tensor
  int64_t plotted = 0;
  for (size_t done = 0; done < order.size(); ++done) {
    progress_(done, order.size());
    PageRow& row = rows[order[done]];
    const size_t distance = remoteness[order[done]];
    row.process = processes_;
    if (!row.layer.link) continue;
    const std::tuple tensor(*row.layer.link, row.layer.node,
                            row.is_input || row.standing == Standing::kAtFault);
    if (const auto known = keys.find(tensor); known != keys.end()) {
      row.detail = known->second;
    } else if (has_room(distance) && (is_near(distance) || plotted < kPlottedElements)) {
      plotted += numel(row.layer.shape);
      row.detail = keys[tensor] =
          keep(distance, encoded(detail_of(assessment, row, *row.layer.link, distance)));
    }
  }
  std::ranges::move(rows, std::back_inserter(rows_));
  ++processes_;
}

void HtmlReport::observe(const Layer& layer, const Array& reference, const Array& candidate) {
  const size_t count = observed_.size();
  const Standing standing = standing_of(layer);
  const bool differs = standing == Standing::kAtFault || standing == Standing::kInherited;
  const size_t remoteness = differs ? differing_++ : kFarFromFindings + count;
  std::optional<size_t>& key = observed_.emplace_back();
  if (!has_room(remoteness)) return;
  Json detail{{"operators", Json::array()}, {"omittedOperators", 0}, {"dimensions", Json::array()}};
  add_plots(detail, reference, candidate, remoteness);
  // Nothing tells which tensors are inputs, and only a picture is likely to have a picture's shape.
  add_pictures(detail, layer, reference, candidate, remoteness);
  key = keep(remoteness, encoded(detail));
}

void HtmlReport::list_by_name(const Report& report) {
  auto key = observed_.begin();
  for (const Layer& layer : report.layers) {
    if (layer.node != kNone) continue;  // inspect() has listed it
    PageRow& row = rows_.emplace_back(layer, standing_of(layer));
    if (layer.metrics && key != observed_.end()) row.detail = *key++;
  }
}

std::string HtmlReport::page(const Report& report, const std::string& reference,
                             const std::string& candidate) {
  acquit_receiving_ranks(report, rows_);
  list_by_name(report);
  std::string details;
  for (const auto& [order, detail] : details_) details += (details.empty() ? "" : ",") + detail;
  Json overview = overview_of(report, rows_);
  overview.update({{"reference", clipped(reference)}, {"candidate", clipped(candidate)}});
  return fmt::format(R"({}{{"overview":{},"details":{{{}}}}}{})", kPageHead, encoded(overview), details,
                     kPageTail);
}

}  // namespace layerdiff
