#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "analyzer/cli/commands.h"
#include "analyzer/formats/lookup.h"
#include "analyzer/graph/backward.h"
#include "analyzer/judge/recipe.h"
#include "analyzer/render/phrases.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

std::vector<OperatorLine> operators_of(const Program& program) {
  std::vector<OperatorLine> lines;
  BackwardTies ties;
  for (const Event& event : program.trace.events) {
    ties.add(event);
    const auto* derivative = std::get_if<Derivative>(&event);
    const auto* op = derivative != nullptr ? &derivative->op : std::get_if<Operator>(&event);
    if (op == nullptr) continue;
    const auto [node, forward] = derivative != nullptr ? ties.on(op->scope.thread) : BackwardTies::Tie();
    const Scope& scope = (forward != nullptr ? forward : op)->scope;
    const Schema& schema = program.trace.schemas[op->schema];
    const OperatorKind& kind = program.kind(op->schema);
    Names arguments(op->arguments.size()), results(op->results.size());
    for (size_t i = 0; i < arguments.size(); ++i)
      arguments[i] = schema.arguments[i].name + "=" + to_string(schema, kind, i, op->arguments[i]);
    for (size_t i = 0; i < results.size(); ++i) results[i] = to_string(op->results[i]);
    lines.push_back({scope.run, scope.run == kNoRun ? "-" : listed_name(program, scope.module), schema.name,
                     fmt::format("({}) -> {}", fmt::join(arguments, ", "), fmt::join(results, ", ")),
                     node != nullptr ? node->function : ""});
  }
  return lines;
}

// The items that a name finds, in all runs. Without a name, all but the weights.
struct Chosen {
  std::vector<Item> items;
  std::string name;
  std::optional<Slice> slice;

  Chosen(const Source& source, const std::optional<std::string>& text) {
    if (!text) {
      for (const Item& item : source.items) {
        if (!item.is_weight) items.push_back(item.with_geometry());
      }
      return;
    }
    Lookup lookup = look_up(*text, source.names());
    if (source.is_lone) lookup.found = {0};
    for (const size_t position : lookup.found) items.push_back(source.items[position].with_geometry());
    name = lookup.name;
    if (name != *text) slice = lookup.slice;
  }
};

struct ShowCommand : Command {
  fs::path trace;
  std::optional<std::string> second, third;
  std::optional<int64_t> run;
  bool operators = false;
  bool json = false;

  Usage usage() override {
    return {"show",
            "List a trace, or inspect one tensor",
            {{"trace", &trace, "A trace, a tensor file or a directory of such files", "PATH", true},
             {"other", &second, "A second one, to show beside the first; may be left out", "PATH"},
             {"name", &third, "A module, a weight, <input> or <model>, perhaps with a [slice]", "NAME"},
             {"--run", &run, "Only this model call", "N"},
             {"--operators", &operators, "List operators and their arguments"},
             {"--json", &json, "Print one JSON object"}},
            "Examples:\n"
            "  layerdiff show ref\n"
            "  layerdiff show port layer1.0.conv1\n"
            "  layerdiff show ref port 'layer1.0.conv1[0,63,55,50:]'\n"
            "  layerdiff show port layer2.0.bn1 --operators"};
  }

  int operator()() const override {
    const Source first(trace);
    // Of two words, the second is a name unless only a path answers to it.
    const bool has_two =
        second && (third || (fs::exists(*second) && look_up(*second, first.names()).found.empty()));
    if (has_two && operators) throw Error("--operators takes one trace; `compare --html` shows both sides'");
    const std::string text = has_two ? show_two(first, Source(*second)) : show_one(first);
    std::fwrite(text.data(), 1, text.size(), stdout);
    return 0;
  }

 private:
  bool is_in_run(const Item& item) const { return !run || item.run == *run || item.run == kNoRun; }

  std::vector<Shown> list_operators(const Source& source) const {
    if (source.programs.empty()) throw Error(trace.string() + " holds only tensors, and no operators");
    std::vector<Shown> processes;
    Names modules{"-", "<model>"};
    for (const auto& program : source.programs) {
      for (const Module& module : program->trace.modules) modules.push_back(module.name);
      std::vector<OperatorLine> lines = operators_of(*program);
      std::erase_if(lines, [&](const OperatorLine& line) {
        return (run && line.run != *run) || (second && line.module != *second);
      });
      processes.push_back({.program = program.get(), .operators = std::move(lines)});
    }
    if (second && std::ranges::find(modules, *second) == modules.end()) {
      throw Error(fmt::format("{} has no module named '{}'{}", trace.string(), *second,
                              suggestion(nearest_names(*second, modules))));
    }
    return processes;
  }

  std::vector<Shown> list_tensors(const Source& source) const {
    std::vector<Shown> processes(std::max<size_t>(source.programs.size(), 1));
    for (size_t i = 0; i < source.programs.size(); ++i) processes[i].program = source.programs[i].get();
    const Chosen chosen(source, second);
    if (second && std::ranges::none_of(chosen.items, [&](const Item& item) { return is_in_run(item); }))
      throw no_such_tensor(trace, chosen.name, source.names(), chosen.items.empty() ? std::nullopt : run);
    for (const Item& item : chosen.items) {
      if (!is_in_run(item)) continue;
      if (second || source.is_lone) {
        processes[item.process].inspected.push_back(inspect(item, chosen.slice));
      } else {
        processes[item.process].listed.push_back(item);
      }
    }
    return processes;
  }

  std::string show_one(const Source& source) const {
    const std::vector<Shown> processes = operators ? list_operators(source) : list_tensors(source);
    return json ? to_json(processes) : to_text(processes, wants_colour(stdout));
  }

  std::string show_two(const Source& reference, const Source& candidate) const {
    const Chosen wanted(reference, third), offered(candidate, third);
    ShownPairs shown{reference.path, candidate.path,
                     pair_items(reference, wanted.items, candidate, offered.items)};
    const bool is_known = !shown.listed.empty();
    std::erase_if(shown.listed, [&](const ItemPair& pair) {
      return pair.reference ? !is_in_run(*pair.reference) : pair.candidate && !is_in_run(*pair.candidate);
    });
    if (third || (reference.is_lone && candidate.is_lone)) {
      if (shown.listed.empty())
        throw no_such_tensor(trace, wanted.name, reference.names(), is_known ? run : std::nullopt);
      for (const ItemPair& pair : std::exchange(shown.listed, {}))
        shown.inspected.push_back(inspect(pair, (wanted.items.empty() ? offered : wanted).slice));
    }
    return json ? to_json(shown) : to_text(shown, wants_colour(stdout));
  }
};

}  // namespace

std::unique_ptr<Command> show_command() { return std::make_unique<ShowCommand>(); }

}  // namespace layerdiff
