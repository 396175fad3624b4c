#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "analyzer/graph/foreign/runtime.h"
#include "analyzer/render/phrases.h"

namespace layerdiff {
namespace {

constexpr int64_t kValuesInLine = 6;

std::string run_text(int64_t run) { return run == kNoRun ? "-" : std::to_string(run); }

std::string dtype_text(const Item& item) { return std::string(info(item.geometry.dtype).name); }

// With a heading row.
std::string headed_table(std::vector<Row> rows, bool in_colour) {
  std::vector<Tone> tones(rows.size());
  tones[0] = in_colour ? Tone::kFaint : Tone::kPlain;
  return to_table(std::move(rows), tones);
}

// One column of cells for each side, after their labels.
std::vector<Row> properties(std::initializer_list<const Inspection*> sides) {
  std::vector<Row> rows;
  const auto add = [&](const char* label, const auto& text_of) {
    Row row{label};
    for (const Inspection* side : sides) row.push_back(side != nullptr ? text_of(*side) : "");
    if (std::ranges::count(row, "") < std::ssize(sides)) rows.push_back(std::move(row));
  };
  add("name", [](const Inspection& side) { return side.item.name; });
  add("type", [](const Inspection& side) { return side.item.type; });
  add("run", [](const Inspection& side) { return side.item.run == kNoRun ? "" : run_text(side.item.run); });
  add("shape", [](const Inspection& side) { return to_string(side.item.geometry.shape); });
  add("strides", [](const Inspection& side) { return to_string(side.item.geometry.strides); });
  add("dtype", [](const Inspection& side) { return dtype_text(side.item); });
  add("device", [](const Inspection& side) { return side.item.device; });
  add("values", [](const Inspection& side) { return std::string(side.statistics ? "" : "not recorded"); });
  for (const auto& [label, field] : {std::pair("min", &Statistics::min),
                                     {"max", &Statistics::max},
                                     {"mean", &Statistics::mean},
                                     {"std", &Statistics::deviation}}) {
    add(label, [field = field](const Inspection& side) {
      const auto& all = side.statistics;
      return all && all->finite > 0 ? fmt::format("{:.7g}", (*all).*field) : "";
    });
  }
  for (const auto& [label, field] : {std::pair("nan", &Statistics::nan), {"inf", &Statistics::inf}}) {
    add(label, [field = field](const Inspection& side) {
      return side.statistics ? std::to_string((*side.statistics).*field) : "";
    });
  }
  return rows;
}

// Each line starts with the index of its first value, and goes on along the last dimension that was sliced.
std::string value_lines(const Excerpt& excerpt) {
  const Array& values = excerpt.values;
  if (numel(values) == 0) return "(the slice is empty)\n";
  const int64_t length = values.shape.empty() ? 1 : values.shape.back();
  std::vector<Row> rows;
  for (int64_t position = 0; position < numel(values); ++position) {
    if (position % length % kValuesInLine == 0) rows.push_back({to_string(excerpt.index_in_whole(position))});
    rows.back().push_back(element_text(values, position));
  }
  for (Row& row : rows) row.emplace_back();  // so that the last value widens its column too
  return to_table(std::move(rows));
}

std::string first_values(const Inspection& side) {
  Names values(numel(side.first));
  for (size_t position = 0; position < values.size(); ++position)
    values[position] = element_text(side.first, position);
  return fmt::format("[{}]", fmt::join(values, ", "));
}

std::string describe_in_words(const Inspection& side) {
  std::vector<Row> rows = properties({&side});
  if (side.statistics && !side.excerpt) rows.push_back({"first", first_values(side)});
  return to_table(std::move(rows)) + (side.excerpt ? "\n" + value_lines(*side.excerpt) : "");
}

std::string paired_values(const ShownPairs& shown, const Inspection& reference, const Inspection& candidate,
                          bool in_colour) {
  const Array& wanted = reference.excerpt ? reference.excerpt->values : reference.first;
  const Array& got = candidate.excerpt ? candidate.excerpt->values : candidate.first;
  const Array a = to_doubles(wanted), b = to_doubles(got);
  std::vector<Row> rows{{"index", shown.reference, shown.candidate, "difference"}};
  for (int64_t position = 0; position < numel(wanted); ++position) {
    const Shape index =
        reference.excerpt ? reference.excerpt->index_in_whole(position) : index_of(position, reference.shape);
    Row row{to_string(index), element_text(wanted, position), element_text(got, position), "0"};
    const size_t at = is_complex(wanted.dtype) ? 2 * position : position;
    double difference = doubles(b)[at] - doubles(a)[at];
    if (is_complex(wanted.dtype))
      difference = std::hypot(difference, doubles(b)[at + 1] - doubles(a)[at + 1]);
    if (row[1] != row[2] || (std::isfinite(difference) && difference != 0))
      row[3] = std::isnan(difference) ? "nan" : fmt::format("{:+.2e}", difference);
    rows.push_back(std::move(row));
  }
  return headed_table(std::move(rows), in_colour);
}

std::string summary(const Metrics& metrics) {
  if (metrics.identical) return "The whole tensors are bit-identical.\n";
  return fmt::format(
      "Whole tensors: max abs {:.1e}, rel L2 {:.1e}, cosine {:.7f}; worst element {}: {:.7g} and {:.7g}\n",
      metrics.max_abs, metrics.rel_l2, metrics.cosine, to_string(metrics.worst.index),
      metrics.worst.reference, metrics.worst.candidate);
}

std::string describe_in_words(const ShownPairs& shown, const SideBySide& pair, bool in_colour) {
  const Inspection* reference = pair.reference ? &*pair.reference : nullptr;
  const Inspection* candidate = pair.candidate ? &*pair.candidate : nullptr;
  std::vector<Row> rows = properties({reference, candidate});
  if (reference == nullptr || candidate == nullptr)
    rows[0][reference == nullptr ? 1 : 2] = "(no counterpart)";
  rows.insert(rows.begin(), {"", shown.reference, shown.candidate});
  std::string text = headed_table(std::move(rows), in_colour);
  if (pair.metrics && reference != nullptr && candidate != nullptr)
    return text + "\n" + paired_values(shown, *reference, *candidate, in_colour) + "\n" +
           summary(*pair.metrics);
  for (const auto& [side, path] : {std::pair(reference, shown.reference), {candidate, shown.candidate}}) {
    if (side == nullptr || !side->statistics) continue;
    text +=
        "\n" + printable(path) +
        (side->excerpt ? ":\n" + value_lines(*side->excerpt) : " starts with " + first_values(*side) + "\n");
  }
  return text;
}

std::string heading(const Program& program) {
  const ProcessTrace& trace = program.trace;
  const std::string rank = trace.property("rank");
  const foreign::Runtime* runtime = foreign::runtime_of(trace);
  std::string text =
      printable(fmt::format("{}{}, {}, runs: {}", trace.property("program"),
                            rank.empty() ? "" : ", rank " + rank,
                            runtime != nullptr ? runtime->name + (" " + trace.property(runtime->property))
                                               : "LibTorch " + trace.property("libtorch"),
                            program.runs.size())) +
      "\n";
  if (!trace.incomplete.empty()) text += "Unfinished: " + printable(trace.incomplete) + "\n";
  for (const std::string& note : trace.notes) text += "Note: " + printable(note) + "\n";
  return text + "\n";
}

std::string listing(const Shown& shown, bool in_colour) {
  if (shown.operators) {
    std::vector<Row> rows{{"run", "module", "op", "call"}};
    for (const OperatorLine& line : *shown.operators)
      rows.push_back({run_text(line.run), line.module,
                      line.name + (line.backward.empty() ? "" : " in " + line.backward), line.call});
    return headed_table(std::move(rows), in_colour);
  }
  std::vector<Row> rows{{"run", "name", "type", "shape", "dtype", "device"}};
  for (const Item& item : shown.listed) {
    rows.push_back({run_text(item.run), item.name, item.type, to_string(item.geometry.shape),
                    dtype_text(item), item.device, item.read ? "" : "(no values)"});
  }
  return headed_table(std::move(rows), in_colour);
}

std::string listing(const ShownPairs& shown, bool in_colour) {
  std::vector<Row> rows{{"run", shown.reference, "shape", "dtype", "run", shown.candidate, "shape", "dtype"}};
  for (const ItemPair& pair : shown.listed) {
    Row& row = rows.emplace_back();
    for (const auto& item : {pair.reference, pair.candidate}) {
      const Row cells =
          item ? Row{run_text(item->run), item->name, to_string(item->geometry.shape), dtype_text(*item)}
               : Row{"", "-", "", ""};
      row.insert(row.end(), cells.begin(), cells.end());
    }
  }
  return headed_table(std::move(rows), in_colour);
}

}  // namespace

std::string to_text(const std::vector<Shown>& processes, bool in_colour) {
  const bool is_inspection =
      std::ranges::any_of(processes, [](const Shown& shown) { return !shown.inspected.empty(); });
  Names parts;
  for (const Shown& shown : processes) {
    if (is_inspection && shown.inspected.empty()) continue;
    const bool is_headed = processes.size() > 1 || (!is_inspection && !shown.operators);
    std::string start = is_headed && shown.program != nullptr ? heading(*shown.program) : "";
    if (!is_inspection) parts.push_back(start + listing(shown, in_colour));
    for (const Inspection& side : shown.inspected)
      parts.push_back(std::exchange(start, {}) + describe_in_words(side));
  }
  return fmt::format("{}", fmt::join(parts, "\n"));
}

std::string to_text(const ShownPairs& pairs, bool in_colour) {
  if (pairs.inspected.empty()) return listing(pairs, in_colour);
  std::string text;
  for (const SideBySide& pair : pairs.inspected)
    text += (text.empty() ? "" : "\n") + describe_in_words(pairs, pair, in_colour);
  return text;
}

}  // namespace layerdiff
