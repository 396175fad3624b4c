#include <fmt/format.h>

#include <set>
#include <utility>

#include "analyzer/render/phrases.h"

namespace layerdiff {
namespace {

constexpr size_t kContextRows = 2;
// Fewer rows than this are not worth folding.
constexpr size_t kShortestFold = 3;
constexpr size_t kFindingsInFull = 8;
constexpr size_t kMissingListed = 20;
constexpr size_t kLossesListed = 8;
constexpr size_t kSensitiveListed = 20;
constexpr size_t kDoubtsListed = 24;

// A container that returns a faulty layer's tensor has no error of its own.
Standing standing_at(const Report& report, size_t index) {
  const bool hands_on = index > 0 && hands_on_fault(report.layers[index], report.layers[index - 1]);
  return hands_on ? Standing::kInherited : standing_of(report.layers[index]);
}

Tone tone_of(Standing standing) {
  constexpr std::array kTones{Tone::kPlain, Tone::kPlain, Tone::kDoubtful, Tone::kDoubtful,
                              Tone::kBad,   Tone::kFaint, Tone::kDoubtful};
  return kTones[static_cast<size_t>(standing)];
}

Row layer_header(const Report& report) {
  return {report.by_name ? "  tensor" : "  layer", "shape", "max abs", "rel L2",
          report.by_name ? "result" : "own error"};
}

Row layer_row(const Report& report, size_t index, bool is_marked) {
  const Layer& layer = report.layers[index];
  const auto figure = [&](double Metrics::* field) -> std::string {
    if (!layer.metrics) return "-";
    // The figures leave such values out, and would look harmless.
    if (layer.metrics->tally.non_finite_mismatches > 0) return "NaN/Inf";
    return std::isnan((*layer.metrics).*field) ? "-" : fmt::format("{:.1e}", (*layer.metrics).*field);
  };
  const Standing standing = is_marked ? standing_of(layer) : standing_at(report, index);
  std::string origin = standing_word(report, standing);
  if (standing == Standing::kAtFault && std::isfinite(layer.own_error))
    origin = fmt::format("{:.3g} x eps", layer.own_error);
  if (is_marked && !layer.at_fault && layer.metrics && !report.by_name) origin = "at a step inside";
  return {(is_marked ? "> " : "  ") + layer_label(layer), to_string(layer.shape), figure(&Metrics::max_abs),
          figure(&Metrics::rel_l2), origin};
}

std::string worst_element(const Metrics& metrics) {
  if (metrics.identical || metrics.is_estimate) return "-";
  return fmt::format("{} {:.7g} / {:.7g}", to_string(metrics.worst.index), metrics.worst.reference,
                     metrics.worst.candidate);
}

// One line in place of many layers.
std::string fold(std::span<const Layer> layers, const char* when, const char* what) {
  double largest = 0;
  size_t non_finite = 0, missing = 0;
  bool are_identical = true;
  for (const Layer& layer : layers) {
    missing += size_t{!layer.metrics};
    if (!layer.metrics) continue;
    largest = std::max(largest, layer.metrics->rel_l2);
    non_finite += size_t{layer.metrics->tally.non_finite_mismatches > 0};
    are_identical &= layer.metrics->identical;
  }
  std::string text = fmt::format("  ... {} {} {}", layers.size(), when, what);
  if (missing < layers.size())
    text += are_identical ? ", identical" : fmt::format(", rel L2 up to {:.1e}", largest);
  if (non_finite > 0) text += fmt::format(", {} with NaN or Inf on one side", non_finite);
  if (missing > 0) text += fmt::format(", {} not compared", missing);
  return text;
}

class Printer {
 public:
  Printer(const Report& report, bool in_colour) : report_(report), in_colour_(in_colour) {}

  std::string print(bool all_layers) && {
    if (report_.verdict() == Verdict::kMatch) match_headline();
    if (report_.verdict() == Verdict::kInconclusive)
      headline("INCONCLUSIVE", Tone::kDoubtful, ": " + doubts_of(report_).at(0));
    findings(report_.findings, false);
    findings(report_.warnings, true);
    if (!report_.losses.empty()) losses();
    if (report_.sensitivity) sensitivity(*report_.sensitivity, all_layers);
    if (all_layers) every_layer();
    coverage();
    remarks();
    return std::move(text_);
  }

 private:
  Tone shown(Tone tone) const { return in_colour_ ? tone : Tone::kPlain; }

  void add(Row row, Tone tone = Tone::kPlain) {
    rows_.push_back(std::move(row));
    tones_.push_back(shown(tone));
  }

  void end_table() { text_ += "\n" + to_table(std::exchange(rows_, {}), std::exchange(tones_, {})); }

  void line(const std::string& text, Tone tone = Tone::kPlain) {
    text_ += painted(printable(text), shown(tone)) + "\n";
  }

  void headline(const char* word, Tone tone, const std::string& rest) {
    text_ += (text_.empty() ? "" : "\n") + painted(word, shown(tone));
    line(rest, Tone::kStrong);
  }

  void match_headline() {
    const std::string outcome = outcome_phrase(report_);
    headline("MATCH", Tone::kGood, ": " + outcome);
    for (const std::string& remark : sentences_of(report_.left_out)) {
      if (outcome.find(remark) == std::string::npos) line("Note: " + remark, Tone::kDoubtful);
    }
  }

  void findings(std::span<const Finding> all, bool are_warnings) {
    const Tone tone = are_warnings ? Tone::kDoubtful : Tone::kBad;
    const size_t in_full = std::min(all.size(), kFindingsInFull);
    for (const Finding& finding : all.first(in_full)) {
      const char* word = are_warnings ? "Warning" : &finding == all.data() ? "DIVERGED" : "Also";
      headline(word, tone, " at " + place_phrase(report_, finding.place));
      for (const auto& [label, fact] : facts_of(report_, finding))
        add({"  " + label, fact}, label == "cause" || label == "fix" ? Tone::kStrong : Tone::kPlain);
      end_table();
      difference(finding);
      const auto& step = finding.place.training_step;
      if (step && step->second != Phase::kForward) continue;
      if (!are_warnings && (!report_.by_name || &finding == all.data())) surroundings(finding);
    }
    if (in_full == all.size()) return;
    headline(are_warnings ? "Warnings" : "Also", tone,
             " at these; --json has the difference and proof of each");
    for (const Finding& finding : all.subspan(in_full))
      add({"  " + place_phrase(report_, finding.place), facts_of(report_, finding).front().second});
    end_table();
  }

  void difference(const Finding& finding) {
    add({"  what differs (- the reference, + your program)"}, Tone::kFaint);
    for (const auto& [reference, candidate] : lines_of(finding.difference)) {
      if (reference == candidate) {
        add({"    " + reference}, Tone::kFaint);
        continue;
      }
      if (!reference.empty()) add({"  - " + reference});
      if (!candidate.empty()) add({"  + " + candidate});
    }
    end_table();
  }

  // The finding's run, folded but for the layers next to it.
  void surroundings(const Finding& finding) {
    const std::span<const Layer> layers = report_.layers;
    const auto found = layer_of(layers, finding);
    if (!found) return;
    size_t begin = *found, end = *found + 1;
    while (begin > 0 && in_same_run(layers[begin - 1].place, finding.place)) --begin;
    while (end < layers.size() && in_same_run(layers[end].place, finding.place)) ++end;
    const size_t first = *found - begin < kContextRows + kShortestFold ? begin : *found - kContextRows;
    const size_t last = end - *found <= kContextRows + kShortestFold ? end : *found + kContextRows + 1;

    const char* what = report_.by_name ? "tensors" : "layers";
    add(layer_header(report_), Tone::kFaint);
    if (begin < first) add({fold(layers.subspan(begin, first - begin), "earlier", what)}, Tone::kFaint);
    for (size_t index = first; index < last; ++index)
      add(layer_row(report_, index, index == *found),
          index == *found ? Tone::kBad : tone_of(standing_at(report_, index)));
    if (last < end) add({fold(layers.subspan(last, end - last), "later", what)}, Tone::kFaint);
    end_table();
    if (const auto& metrics = layers[*found].metrics;
        metrics && !metrics->identical && !metrics->is_estimate) {
      line(fmt::format("  worst element {}: {:.7g} in the reference, {:.7g} here; cosine {:.7f}",
                       to_string(metrics->worst.index), metrics->worst.reference, metrics->worst.candidate,
                       metrics->cosine));
    }
  }

  // Evenly spread, and the step at fault with the one after it.
  void losses() {
    const size_t last = report_.losses.size() - 1;
    std::set<size_t> steps;
    for (size_t index = 0; index < kLossesListed; ++index) steps.insert(last * index / (kLossesListed - 1));
    std::optional<size_t> at_fault;
    if (const auto step = report_.findings.empty() ? std::nullopt : report_.findings[0].place.training_step) {
      at_fault = step->first;
      steps.insert({std::min(last, *at_fault), std::min(last, *at_fault + 1)});
    }
    const auto figure = [](double loss) { return fmt::format("{:.6g}", loss); };
    add({"  step", "the reference's loss", "yours"}, Tone::kFaint);
    for (const size_t step : steps) {
      add({fmt::format("{} {}", step == at_fault ? '>' : ' ', step), figure(report_.losses[step].reference),
           figure(report_.losses[step].candidate)},
          step == at_fault ? Tone::kBad : Tone::kPlain);
    }
    end_table();
  }

  void sensitivity(std::span<const Sensitivity> ranking, bool is_whole) {
    const size_t shown = is_whole ? ranking.size() : std::min(ranking.size(), kSensitiveListed);
    add({"  sensitivity", "own error", "its effect on the output"}, Tone::kFaint);
    for (const Sensitivity& it : ranking.first(shown))
      add({"  " + (it.module.empty() ? "<model>" : it.module), fmt::format("{:.1e}", it.own_error),
           fmt::format("{:.1e}", it.effect)});
    if (ranking.empty()) add({"  no module was found to have an error of its own"});
    if (shown < ranking.size())
      add({fmt::format("  ... {} more; --layers lists them all", ranking.size() - shown)}, Tone::kFaint);
    end_table();
  }

  void every_layer() {
    Row header = layer_header(report_);
    header.insert(header.end(), {"run", "cosine", "NaN", "Inf", "worst element"});
    add(std::move(header), Tone::kFaint);
    for (size_t index = 0; index < report_.layers.size(); ++index) {
      const Layer& layer = report_.layers[index];
      Row row = layer_row(report_, index, false);
      row.push_back(fmt::format("{}{}", layer.place.run,
                                layer.place.rank ? fmt::format(", rank {}", *layer.place.rank) : ""));
      if (const auto& metrics = layer.metrics) {
        const Tally& tally = metrics->tally;
        row.insert(row.end(),
                   {fmt::format("{:.6f}", metrics->cosine),
                    fmt::format("{}/{}", tally.reference_nan, tally.candidate_nan),
                    fmt::format("{}/{}", tally.reference_inf, tally.candidate_inf), worst_element(*metrics)});
      }
      add(std::move(row), tone_of(standing_at(report_, index)));
    }
    end_table();
  }

  void coverage() {
    Names missing;
    std::set<std::string> seen;
    for (const Layer& layer : report_.layers) {
      if (!layer.metrics && seen.insert(layer_label(layer)).second) missing.push_back(layer_label(layer));
    }
    text_ += '\n';
    line(coverage_phrase(report_));
    if (missing.empty()) return;
    line("Not compared: " + listed(missing, kMissingListed) +
             (missing.size() > kMissingListed ? " (--layers lists them all)" : ""),
         Tone::kDoubtful);
  }

  void remarks() {
    const bool is_inconclusive = report_.verdict() == Verdict::kInconclusive;
    if (is_inconclusive && !report_.outputs.empty()) line("Note: " + output_phrase(report_));
    const Names doubts = doubts_of(report_);
    for (const std::string& doubt :
         doubts | std::views::take(kDoubtsListed) | std::views::drop(is_inconclusive ? 1 : 0))
      line("Note: " + doubt, Tone::kDoubtful);
    if (doubts.size() > kDoubtsListed)
      line(fmt::format("Note: {} more doubts are in --json", doubts.size() - kDoubtsListed), Tone::kDoubtful);
    for (const std::string& note :
         report_.verdict() == Verdict::kMatch ? sentences_of(report_.notes) : notes_of(report_))
      line("Note: " + note);
    for (const SettingDifference& difference : report_.differences)
      line("Setting: " + setting_phrase(difference), Tone::kFaint);
  }

  const Report& report_;
  const bool in_colour_;
  std::string text_;
  std::vector<Row> rows_;
  std::vector<Tone> tones_;
};

}  // namespace

std::string to_text(const Report& report, bool all_layers, bool in_colour) {
  return Printer(report, in_colour).print(all_layers);
}

}  // namespace layerdiff
