#include "analyzer/graph/load.h"

#include <algorithm>

#include "recorder/directory.h"
#include "recorder/error.h"
#include "recorder/sketch_file.h"

namespace layerdiff {

Programs load_programs(const fs::path& trace) {
  Programs programs;
  if (is_sketch(trace)) {
    for (ProcessTrace& process : read_sketch(trace))
      programs.push_back(std::make_shared<Program>(std::move(process)));
  } else {
    for (const auto& process : process_directories(trace))
      programs.push_back(std::make_shared<Program>(read_process(process)));
  }
  // A damaged process may have lost its model, and is dropped below; the damage must not go with it.
  const auto damaged =
      std::ranges::find_if(programs, [](const auto& program) { return program->trace.damaged; });
  const std::string damage = damaged == programs.end() ? "" : (*damaged)->trace.incomplete;
  const auto has_model = [](const auto& program) { return !program->models.empty(); };
  if (std::ranges::any_of(programs, has_model)) {
    std::erase_if(programs, std::not_fn(has_model));
  } else {
    std::ranges::stable_sort(programs, std::greater<>(),
                             [](const auto& program) { return program->steps.size(); });
    std::erase_if(programs, [busiest = programs[0].get()](const auto& program) {
      return program.get() != busiest && (program->runs.empty() || program->trace.property("rank").empty());
    });
    if (const ProcessTrace& only = programs[0]->trace; programs[0]->steps.empty()) {
      throw Error(trace.string() + " is empty: it holds no operator" +
                  (only.incomplete.empty() ? "" : ": " + only.incomplete));
    }
  }
  if (programs[0]->trace.incomplete.empty()) programs[0]->trace.incomplete = damage;
  // Numbers in text sort by length first.
  std::ranges::sort(programs, {}, [](const auto& program) {
    const std::string rank = program->trace.property("rank"), name = program->trace.directory.filename();
    return std::tuple(rank.size(), rank, name.size(), name);
  });
  return programs;
}

}  // namespace layerdiff
