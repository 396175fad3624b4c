// check_nodes TRACE prints each of ggml's operators that the trace has, and what holding its kernel to the
// table gave. With no argument it prints the table's operators.
#include <fmt/format.h>

#include "analyzer/graph/foreign/runtime.h"
#include "analyzer/graph/ggml/table.h"
#include "analyzer/graph/load.h"
#include "analyzer/quantization/edits.h"

int main(int count, char** words) try {
  using namespace layerdiff;
  if (count < 2) {
    for (const ggml::Row& row : ggml::table()) fmt::print("{}\n", row.names);
    return 0;
  }
  const OpenedProgram opened{load_programs(words[1])[0]};
  const Program& program = *opened.program;
  LazyEngine engine("cpu", {});
  UnroundedProgram checked;
  check_ggml_kernels(opened, engine, checked);
  for (const ggml::Kernel& kernel : opened.ggml.kernels) {
    const bool is_wrong = std::ranges::any_of(
        checked.roundings, [&](const Rounding& it) { return it.mistake && it.tensor == kernel.result; });
    const auto& node = std::get<Operator>(program.trace.events[kernel.end_event]);
    fmt::print("{} {}\n", program.trace.schemas[node.schema].name,
               is_wrong                                             ? "differs"
               : checked.unchecked.contains(kernel.result.snapshot) ? "unchecked"
                                                                    : "agrees");
  }
  for (const Step& step : program.steps) {
    if (!step.is(Op::kReplayable)) fmt::print("{} opaque\n", step.schema->name);
  }
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
