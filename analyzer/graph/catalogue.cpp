#include "analyzer/graph/catalogue.h"

#include <algorithm>

#include "analyzer/formats/lookup.h"

namespace layerdiff {
namespace {

constexpr const char* kRoot = "<model>";

std::string with_path(const std::string& name, const std::string& path) {
  return path.empty() ? name : name + ":" + path;
}

}  // namespace

std::string listed_name(const Program& program, ModuleId module) {
  return program.module_name(module).empty() ? kRoot : program.module_name(module);
}

std::vector<Entry> catalogue(Program& program, bool with_weights) {
  std::vector<Entry> entries;
  for (const auto& [number, run] : program.runs) {
    for (const NamedNode& input : run.inputs)
      entries.push_back({with_path("<input>", input.name), "", number, input.node, &program});
  }
  for (const Call& call : program.calls) {
    for (const NamedNode& output : call.outputs) {
      entries.push_back({with_path(listed_name(program, call.module), output.name),
                         program.trace.modules[call.module].type, call.run, output.node, &program});
    }
  }
  std::ranges::stable_sort(entries, {}, &Entry::run);
  for (const Parameter* parameter : with_weights ? program.parameters : std::vector<const Parameter*>()) {
    entries.push_back({program.parameter_name(*parameter), parameter->is_buffer ? "buffer" : "parameter",
                       kNoRun, program.node_for(parameter->tensor), &program});
  }
  return entries;
}

Selection select_tensors(std::span<const std::unique_ptr<Program>> programs, std::string_view text,
                         std::optional<int64_t> run, const std::filesystem::path& trace) {
  std::vector<Entry> entries;
  for (const auto& program : programs)
    std::ranges::move(catalogue(*program, true), std::back_inserter(entries));
  std::vector<std::string> names(entries.size());
  std::ranges::transform(entries, names.begin(), &Entry::name);

  const Lookup lookup = look_up(text, names);
  Selection selection{{}, lookup.slice};
  for (const size_t position : lookup.found) {
    const Entry& entry = entries[position];
    if (!run || entry.run == *run || entry.run == kNoRun) selection.entries.push_back(entry);
  }
  if (selection.entries.empty())
    throw no_such_tensor(trace, lookup.name, names, lookup.found.empty() ? std::nullopt : run);
  return selection;
}

}  // namespace layerdiff
