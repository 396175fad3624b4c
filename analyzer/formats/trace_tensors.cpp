#include "analyzer/formats/trace_tensors.h"

#include <algorithm>

#include "analyzer/graph/catalogue.h"
#include "analyzer/graph/load.h"
#include "recorder/directory.h"
#include "recorder/error.h"
#include "recorder/frame.h"
#include "recorder/wire.h"

namespace layerdiff {
namespace fs = std::filesystem;
namespace {

// Only the records of where contents lie can come before the mark, so this reads little.
bool holds_arrays(const fs::path& process) try {
  const File events = open_chunk(events_path(process));
  std::optional<bool> is_marked;
  for (auto frame = read_frame(events, 0); frame && !is_marked;
       frame = read_frame(events, frame->next_offset)) {
    parse_records(frame->contents, [&](const Record& record) {
      if (is_marked || std::holds_alternative<Blob>(record)) return;
      const auto* property = std::get_if<Property>(&record);
      is_marked = property != nullptr && *property == kAddedArraysMark;
    });
  }
  return is_marked.value_or(false);
} catch (const DamagedTrace&) {
  return false;  // whoever reads the sub-trace in full reports that
}

bool has_operators(const fs::path& process) {
  const auto is_operator = [](const Event& event) { return std::holds_alternative<Operator>(event); };
  return !holds_arrays(process) && std::ranges::any_of(read_process(process).events, is_operator);
}

void add_tensors(const std::shared_ptr<Program>& program, bool are_added, TensorSet& set) {
  const std::string rank = program->trace.property("rank");
  for (const Entry& entry : catalogue(*program)) {
    const auto read = [program, node = entry.node, name = entry.name] {
      if (!program->has_values(node)) throw Error("the values of " + name + " were not recorded");
      return TensorData{program->values(node)};
    };
    set.tensors.push_back(
        {.name = entry.name,
         .read = read,
         .geometry = program->geometry(entry.node),
         .device = program->snapshot(entry.node).device,
         .type = are_added ? "array" : entry.type,
         .run = entry.run == kNoRun ? std::nullopt : std::optional(entry.run),
         .rank = rank.empty() ? std::nullopt : std::optional(std::strtoll(rank.c_str(), nullptr, 10)),
         .has_values = program->has_values(entry.node)});
  }
  if (!program->trace.incomplete.empty()) set.truncations.push_back(program->trace.incomplete);
}

void add_arrays(const fs::path& trace, TensorSet& set) {
  std::vector<std::shared_ptr<Program>> programs;
  for (const fs::path& process : process_directories(trace)) {
    if (holds_arrays(process)) programs.push_back(std::make_shared<Program>(read_process(process)));
  }
  std::ranges::stable_sort(programs, {}, [](const auto& program) {
    return std::strtoll(program->trace.property("rank").c_str(), nullptr, 10);
  });
  for (const auto& program : programs) add_tensors(program, true, set);
}

}  // namespace

bool has_added_arrays(const fs::path& trace) {
  return std::ranges::any_of(process_directories(trace), holds_arrays);
}

TensorSet open_added_arrays(const fs::path& trace) {
  TensorSet set;
  add_arrays(trace, set);
  return set;
}

bool holds_only_added_arrays(const fs::path& trace) {
  return has_added_arrays(trace) && std::ranges::none_of(process_directories(trace), has_operators);
}

TensorSet open_trace(const fs::path& trace) {
  TensorSet set{.is_recording = !holds_only_added_arrays(trace)};
  if (set.is_recording) {
    for (auto& program : load_programs(trace)) add_tensors(std::move(program), false, set);
  }
  add_arrays(trace, set);
  return set;
}

}  // namespace layerdiff
