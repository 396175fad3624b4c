// replay_nodes TRACE DIRECTORY writes what the table makes of each run's inputs, as float64 in the file
// RUN-OUTPUT, and prints the runs that it cannot replay. With no arguments it prints the table's operators.
#include <fmt/format.h>

#include <fstream>

#include "analyzer/graph/load.h"
#include "analyzer/graph/onnx/table.h"
#include "analyzer/quantization/opening.h"

namespace layerdiff {
namespace {

std::string replay(const Program& program, const Run& run, const fs::path& directory, LazyEngine& engine) {
  for (size_t index = 0; index < run.outputs.size(); ++index) {
    const NodeId output = run.outputs[index].node;
    const std::vector<StepId> steps = region_behind(program, {output}, [](StepId) { return true; }).steps;
    if (!std::ranges::all_of(steps, [&](StepId id) { return program.steps[id].is(Op::kReplayable); })) {
      if (index == 0) return "opaque";
      continue;  // a norm's statistics, or dropout's mask
    }
    StepResults results;
    const auto outcome = steps.empty() ? program.values(output)
                                       : RecordedReplay(program, steps, engine).run(output, {}, results);
    if (const auto* obstacle = std::get_if<Obstacle>(&outcome))
      return obstacle->op + " fails: " + obstacle->detail;
    const Array numbers = to_doubles(std::get<Array>(outcome));
    std::ofstream(directory / fmt::format("{}-{}", run.number, index), std::ios::binary)
        .write(reinterpret_cast<const char*>(numbers.data.get()), std::ssize(bytes_of(numbers)));
  }
  return {};
}

}  // namespace
}  // namespace layerdiff

int main(int count, char** words) try {
  using namespace layerdiff;
  if (count < 3) {
    for (const onnx::Row& row : onnx::table()) fmt::print("{}\n", row.names);
    return 0;
  }
  const auto program = open_quantized(load_programs(words[1])[0]).program;
  LazyEngine engine("cpu", {});
  for (const auto& [number, run] : program->runs) {
    if (const std::string obstacle = replay(*program, run, words[2], engine); !obstacle.empty())
      fmt::print("{} {}\n", number, obstacle);
  }
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
