#include "analyzer/render/page/rows.h"

#include <climits>
#include <numeric>

#include "analyzer/compare/layers.h"
#include "analyzer/explain/blame.h"

namespace layerdiff {
namespace {

// Beyond the first few, findings are seldom looked at.
constexpr size_t kFindingsLocated = 200;

class RowBuilder {
 public:
  RowBuilder(const Assessment& assessment, const Report& report)
      : assessment_(assessment),
        report_(report),
        reference_(assessment.reference),
        alignment_(assessment.alignment),
        meter_(assessment, std::nullopt) {
    for (const auto* findings : {&report.findings, &report.warnings}) {
      for (const Finding& finding : *findings) {
        for (const Witness& witness : finding.witnesses) {
          if (witness.assessment == 0)
            blamed_.emplace(witness.link, Blamed{&finding, &witness, findings == &report.warnings});
        }
      }
    }
  }

  std::vector<PageRow> build() && {
    for (const Layer& layer : report_.layers) {
      if (layer.link) listed_.emplace(*layer.link, layer.place.module);
    }
    add_inputs();
    add_faults_between_layers();
    std::ranges::stable_sort(extras_, {}, &Extra::position);

    std::vector<const Layer*> layers(report_.layers.size());
    std::ranges::transform(report_.layers, layers.begin(), [](const Layer& layer) { return &layer; });
    std::ranges::stable_sort(layers, {}, [](const Layer* layer) { return layer->place.run; });
    std::vector<PageRow> rows;
    auto extra = extras_.begin();
    for (const Layer* layer : layers) {
      const Position position{layer->place.run,
                              layer->node == kNone ? kNone : reference_.origin(layer->node)};
      for (; extra != extras_.end() && extra->position <= position; ++extra) rows.push_back(extra->row);
      rows.push_back(row_for(*layer));
    }
    for (; extra != extras_.end(); ++extra) rows.push_back(extra->row);
    name_steps(rows);
    // Under a tolerance, and in a repeated call, a finding has no link here.
    for (const auto* findings : {&report_.warnings, &report_.findings}) {
      for (const Finding& finding :
           std::span(*findings).first(std::min(findings->size(), kFindingsLocated))) {
        if (const auto index = finding.link ? std::nullopt : row_of(rows, finding))
          rows[*index].standing = findings == &report_.findings ? Standing::kAtFault : Standing::kWarning;
      }
    }
    return rows;
  }

 private:
  using Position = std::pair<int64_t, StepId>;  // the run, and the step that the row comes before
  struct Extra {
    Position position;
    PageRow row;
  };

  struct Blamed {
    const Finding* finding;
    const Witness* witness;
    bool is_warning;
  };

  // Only the row that a finding names is marked, and none that hands the same tensor on.
  PageRow row_for(const Layer& layer) const {
    PageRow row{layer, Standing::kNotCompared,
                layer.link ? assessment_.judgement(*layer.link).own_error : NAN};
    const auto found = layer.link ? blamed_.find(*layer.link) : blamed_.end();
    if (found != blamed_.end() && found->second.witness->place.module == layer.place.module) {
      row.standing = found->second.is_warning ? Standing::kWarning : Standing::kAtFault;
      if (found->second.finding->link == layer.link)
        row.steps = found->second.finding->explanation.steps.value_or(StepLists());
      return row;
    }
    Layer cleared = layer;
    cleared.at_fault = false;
    row.standing = standing_of(cleared);
    if (found != blamed_.end()) row.own_deviation = NAN;
    return row;
  }

  void name_steps(std::vector<PageRow>& rows) const {
    std::map<int64_t, int64_t> steps;
    for (const RunPair& run_pair : alignment_.run_pairs)
      steps.emplace(run_pair.run->number, run_pair.generation_step);
    for (PageRow& row : rows)
      row.layer.place.generation_step = steps.try_emplace(row.layer.place.run, -1).first->second;
  }

  const Run& run_of(const Link& link) const { return *alignment_.run_pairs[link.run_pair].run; }

  bool is_suspect(size_t link) const {
    const auto found = blamed_.find(link);
    return found != blamed_.end() &&
           (assessment_.judgement(link).status == Status::kDiffers || found->second.finding->link == link);
  }

  PageRow& add(size_t link, Place place, std::string label, StepId before) {
    listed_.emplace(link, place.module);
    Layer layer = meter_.measure_link(link, std::move(place));
    layer.output = std::move(label);
    return extras_.emplace_back(Position{layer.place.run, before}, row_for(layer)).row;
  }

  Place outside_model(const char* name, const Run& run) const {
    Place place = place_of(reference_, 0, run.number);
    place.module = name;
    place.type.clear();
    return place;
  }

  // One link for each input: the faulty one, if there is one.
  void add_inputs() {
    std::map<std::pair<size_t, SnapshotId>, size_t> chosen;
    for (size_t index = 0; index < alignment_.links.size(); ++index) {
      const Link& link = alignment_.links[index];
      if (link.role != LinkRole::kInput || assessment_.is_dropped(index)) continue;
      size_t& kept =
          chosen.try_emplace({link.run_pair, reference_.identity(link.reference)}, index).first->second;
      if (!is_suspect(kept) && (is_suspect(index) || (link.primary && !alignment_.links[kept].primary)))
        kept = index;
    }
    for (const auto& [key, index] : chosen) {
      const Run& run = run_of(alignment_.links[index]);
      const auto input = std::ranges::find(
          run.inputs, key.second, [&](const NamedNode& named) { return reference_.identity(named.node); });
      add(index, outside_model(kInputModule, run), input != run.inputs.end() ? input->name : "", INT_MIN)
          .is_input = true;
    }
  }

  void add_faults_between_layers() {
    for (const auto& [index, blamed] : blamed_) {
      if (listed_.contains({index, blamed.witness->place.module}) || !is_suspect(index)) continue;
      const Link& link = alignment_.links[index];
      const bool is_operand = !link.primary && link.reference_reader != kNone;
      const StepId id = is_operand ? link.reference_reader : reference_.origin(link.reference);
      const Step* step = id == kNone ? nullptr : &reference_.steps[id];
      add(index, blamed.witness->place,
          step == nullptr ? "" : (is_operand ? "input of " : "") + short_name(*step),
          link.role == LinkRole::kAfterwards ? INT_MAX : id);
    }
  }

  const Assessment& assessment_;
  const Report& report_;
  const Program& reference_;
  const Alignment& alignment_;
  const LayerMeter meter_;
  std::map<size_t, Blamed> blamed_;                  // by link
  std::set<std::pair<size_t, std::string>> listed_;  // a link, under a module's name
  std::vector<Extra> extras_;
};

// The start and the end of a run tell most about it.
void favour_ends_of_run(std::span<const PageRow> rows, size_t inside, std::vector<size_t>& remoteness) {
  const auto is_in_run = [&](size_t index) {
    return in_same_run(rows[index].layer.place, rows[inside].layer.place) &&
           rows[index].process == rows[inside].process;
  };
  size_t first = inside, last = inside;
  while (first > 0 && is_in_run(first - 1)) --first;
  while (last + 1 < rows.size() && is_in_run(last + 1)) ++last;
  const size_t next_best = remoteness[inside] + 1;
  remoteness[last] = std::min(remoteness[last], next_best);
  for (; first <= last && rows[first].is_input; ++first)
    remoteness[first] = std::min(remoteness[first], next_best);
}

}  // namespace

std::vector<PageRow> rows_of(const Assessment& assessment, const Report& report) {
  return RowBuilder(assessment, report).build();
}

std::optional<size_t> row_of(std::span<const PageRow> rows, const Finding& finding) {
  std::optional<size_t> best;
  int best_score = 0;
  for (size_t index = 0; index < rows.size(); ++index) {
    const Layer& layer = rows[index].layer;
    if (!in_same_run(layer.place, finding.place)) continue;
    const bool is_linked = finding.link && layer.link == finding.link;
    const bool is_named = layer.place.module == finding.place.module;
    const int score = 1 + 2 * int{is_linked} + int{layer.at_fault};
    if (is_named && score > best_score) std::tie(best, best_score) = std::pair(index, score);
  }
  return best;
}

std::vector<size_t> remoteness_of(std::span<const PageRow> rows, const Report& report) {
  std::vector<size_t> remoteness(rows.size(), 2 * kFarFromFindings);
  if (rows.empty()) return remoteness;
  size_t located = 0;
  const auto focus_on = [&](size_t index, size_t base) {
    remoteness[index] = std::min(remoteness[index], base);
    favour_ends_of_run(rows, index, remoteness);
  };
  for (const auto* findings : {&report.findings, &report.warnings}) {
    for (const Finding& finding : std::span(*findings).first(std::min(findings->size(), kFindingsLocated))) {
      if (const auto index = row_of(rows, finding)) focus_on(*index, located++);
    }
  }
  if (located == 0) {
    const auto worst = std::ranges::max_element(
        rows, {}, [](const PageRow& row) { return row.layer.metrics ? row.layer.metrics->deviation : -1; });
    focus_on(worst - rows.begin(), kFarFromFindings);
  }
  for (size_t i = 1; i < rows.size(); ++i) remoteness[i] = std::min(remoteness[i], remoteness[i - 1] + 1);
  for (size_t i = rows.size() - 1; i-- > 0;) remoteness[i] = std::min(remoteness[i], remoteness[i + 1] + 1);
  return remoteness;
}

std::vector<size_t> nearest_first(const std::vector<size_t>& remoteness) {
  std::vector<size_t> order(remoteness.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t index) { return remoteness[index]; });
  return order;
}

}  // namespace layerdiff
