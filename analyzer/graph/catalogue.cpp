#include "analyzer/graph/catalogue.h"

#include <algorithm>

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

std::vector<Entry> catalogue(const Program& program) {
  std::vector<Entry> entries;
  for (const auto& [number, run] : program.runs) {
    for (const NamedNode& input : run.inputs)
      entries.push_back({with_path("<input>", input.name), "", number, input.node});
  }
  for (const ModuleCall& call : program.calls) {
    for (const NamedNode& output : call.outputs) {
      entries.push_back({with_path(listed_name(program, call.module), output.name),
                         program.trace.modules[call.module].type, call.run, output.node});
    }
  }
  std::ranges::stable_sort(entries, {}, &Entry::run);
  for (const Parameter* parameter : program.parameters) {
    entries.push_back({program.parameter_name(*parameter), parameter->is_buffer ? "buffer" : "parameter",
                       kNoRun, program.view(parameter->tensor)});
  }
  return entries;
}

}  // namespace layerdiff
