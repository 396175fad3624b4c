#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "analyzer/cli/commands.h"
#include "analyzer/load/catalogue.h"
#include "analyzer/load/load.h"
#include "analyzer/load/metrics.h"
#include "analyzer/measure/recipe.h"
#include "analyzer/report/table.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

struct ShowCommand : Command {
  std::filesystem::path trace;
  std::optional<std::string> name;
  std::optional<int64_t> run;
  bool operators = false;
  bool json = false;

  Usage usage() override {
    return {"show",
            "List a trace, or inspect one tensor",
            {{"trace", &trace, "The trace directory", "", true},
             {"name", &name, "A module, a weight, <input> or <model>"},
             {"--run", &run, "Only this model call"},
             {"--operators", &operators, "List operators and their arguments"},
             {"--json", &json, "Print one JSON object"}},
            "Examples:\n  layerdiff show ref\n  layerdiff show port layer1.0.conv1"};
  }
  int operator()() const override;
};

using Json = nlohmann::ordered_json;

constexpr size_t kValuesShown = 8;

Json describe(const Program& program, const Entry& entry) {
  const Geometry& geometry = program.geometry(entry.node);
  return {{"name", entry.name},
          {"type", entry.type},
          {"run", entry.run == kNoRun ? Json() : Json(entry.run)},
          {"shape", geometry.shape},
          {"strides", geometry.strides},
          {"dtype", info(geometry.dtype).name},
          {"device", program.snapshot(entry.node).device},
          {"recorded", program.has_values(entry.node)}};
}

Json inspect(const Program& program, const Entry& entry) {
  Json json = describe(program, entry);
  if (!program.has_values(entry.node)) return json;
  const Array values = to_doubles(program.values(entry.node));
  double low = INFINITY, high = -INFINITY, mean = 0, squares = 0;
  int64_t finite = 0, nan = 0;
  for (const double value : doubles(values)) {
    nan += static_cast<int64_t>(std::isnan(value));
    if (!std::isfinite(value)) continue;
    low = std::min(low, value);
    high = std::max(high, value);
    const double step = value - mean;
    mean += step / static_cast<double>(++finite);
    squares += step * (value - mean);
  }
  if (finite > 0)
    json.update({{"min", low},
                 {"max", high},
                 {"mean", mean},
                 {"std", std::sqrt(squares / static_cast<double>(finite))}});
  const auto first = doubles(values).first(std::min(kValuesShown, doubles(values).size()));
  json.update({{"nan", nan},
               {"inf", numel(values) - finite - nan},
               {"first", std::vector(first.begin(), first.end())}});
  return json;
}

std::string plain(const Json& value) {
  if (value.is_string()) return value;
  if (value.is_number_float()) return fmt::format("{:.7g}", value.get<double>());
  if (!value.is_array()) return value.is_null() ? "-" : value.dump();
  std::vector<std::string> items;
  for (const Json& item : value) items.push_back(plain(item));
  return fmt::format("[{}]", fmt::join(items, !value.empty() && value[0].is_number_float() ? ", " : ","));
}

Json list_operators(const Program& program, std::optional<int64_t> run,
                    const std::optional<std::string>& module) {
  Json list = Json::array();
  for (const Event& event : program.trace.events) {
    const auto* op = std::get_if<Operator>(&event);
    if (op == nullptr || (run && op->scope.run != *run)) continue;
    const std::string name = op->scope.run == kNoRun ? "-" : listed_name(program, op->scope.module);
    if (module && name != *module) continue;
    const Schema& schema = program.trace.schemas[op->schema];
    std::vector<std::string> arguments, results;
    for (size_t i = 0; i < op->arguments.size(); ++i)
      arguments.push_back(schema.arguments[i].name + "=" + to_string(op->arguments[i]));
    for (const Value& result : op->results) results.push_back(to_string(result));
    list.push_back(
        {{"run", op->scope.run == kNoRun ? Json() : Json(op->scope.run)},
         {"module", name},
         {"op", schema.name},
         {"call", fmt::format("({}) -> {}", fmt::join(arguments, ", "), fmt::join(results, ", "))}});
  }
  return list;
}

Json summarise(const Program& program) {
  const ProcessTrace& trace = program.trace;
  return {{"program", trace.property("program")}, {"libtorch", trace.property("libtorch")},
          {"runs", program.runs.size()},          {"complete", trace.incomplete.empty()},
          {"stopped", trace.incomplete},          {"notes", trace.notes}};
}

std::string as_table(const Json& list, const std::vector<std::string>& columns) {
  std::vector<Row> rows{columns};
  for (const Json& item : list) {
    Row& row = rows.emplace_back();
    for (const std::string& column : columns) row.push_back(plain(item[column]));
    if (!item.value("recorded", true)) row.emplace_back("(no values)");
  }
  return to_table(rows);
}

std::string as_text(const Json& process, bool inspecting) {
  if (process.contains("operators")) return as_table(process["operators"], {"run", "module", "op", "call"});
  std::string text;
  if (inspecting) {
    for (const Json& tensor : process["tensors"]) {
      std::vector<Row> rows;
      for (const auto& [key, value] : tensor.items()) rows.push_back({key, plain(value)});
      text += (text.empty() ? "" : "\n") + to_table(rows);
    }
    return text;
  }
  text = printable(fmt::format("{}, LibTorch {}, runs: {}", plain(process["program"]),
                               plain(process["libtorch"]), plain(process["runs"]))) +
         "\n";
  if (process["complete"] == false) text += "Unfinished: " + printable(plain(process["stopped"])) + "\n";
  for (const Json& note : process["notes"]) text += "Note: " + printable(plain(note)) + "\n";
  return text + "\n" + as_table(process["tensors"], {"run", "name", "type", "shape", "dtype", "device"});
}

}  // namespace

int ShowCommand::operator()() const {
  Json processes = Json::array();
  bool found = !name || operators;
  for (const auto& program : load_programs(trace)) {
    Json process = summarise(*program);
    if (operators) {
      process["operators"] = list_operators(*program, run, name);
    } else {
      process["tensors"] = Json::array();
      for (const Entry& entry : catalogue(*program, name.has_value())) {
        if ((run && entry.run != *run && entry.run != kNoRun) || (name && !entry.answers_to(*name))) continue;
        process["tensors"].push_back(name ? inspect(*program, entry) : describe(*program, entry));
        found = true;
      }
    }
    processes.push_back(std::move(process));
  }
  if (!found) {
    throw Error(fmt::format("{} has no tensor named '{}'{}; `layerdiff show {}` lists them", trace.string(),
                            name.value_or(""), run ? fmt::format(" in run {}", *run) : "", trace.string()));
  }
  if (json)
    fmt::print("{}\n", Json{{"processes", processes}}.dump(2, ' ', false, Json::error_handler_t::replace));
  for (const Json& process : json ? Json::array() : processes)
    fmt::print("{}", as_text(process, name.has_value()));
  return 0;
}

std::unique_ptr<Command> show_command() { return std::make_unique<ShowCommand>(); }

}  // namespace layerdiff
