#include "analyzer/formats/trace_tensors.h"

#include <algorithm>

#include <fmt/format.h>

#include "recorder/directory.h"
#include "recorder/error.h"
#include "recorder/frame.h"
#include "recorder/sketch_file.h"
#include "recorder/wire.h"

namespace layerdiff {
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

void add_tensors(const std::shared_ptr<const Program>& program, bool are_added, TensorSet& set) {
  for (StoredTensor& tensor : tensors_of(program)) {
    if (are_added) std::tie(tensor.type, tensor.node) = std::pair("array", kNone);
    set.tensors.push_back(std::move(tensor));
  }
  if (!program->trace.incomplete.empty()) set.truncations.push_back(program->trace.incomplete);
}

void add_arrays(const fs::path& trace, TensorSet& set) {
  for (const auto& program : load_added_arrays(trace)) add_tensors(program, true, set);
}

}  // namespace

Programs load_added_arrays(const fs::path& trace) {
  Programs programs;
  if (is_sketch(trace)) {
    for (ProcessTrace& process : read_sketch(trace)) {
      if (process.property(kAddedArraysMark.key) == kAddedArraysMark.value)
        programs.push_back(std::make_shared<Program>(std::move(process)));
    }
  } else {
    for (const fs::path& process : process_directories(trace)) {
      if (holds_arrays(process)) programs.push_back(std::make_shared<Program>(read_process(process)));
    }
  }
  std::ranges::stable_sort(programs, {}, &Program::rank);
  return programs;
}

std::string listed_name(const Program& program, ModuleId module) {
  return program.module_name(module).empty() ? "<model>" : program.module_name(module);
}

StoredTensor tensor_at(const std::shared_ptr<const Program>& program, NodeId node, const std::string& name,
                       const std::string& type, int64_t run) {
  const auto read = [=] {
    if (!program->has_values(node))
      throw Error("the values of " + name +
                  (program->trace.is_sketch ? " are not in the sketch" : " were not recorded"));
    return TensorData{program->values(node)};
  };
  return {.name = name,
          .read = read,
          .geometry = program->geometry(node),
          .device = program->snapshot(node).device,
          .type = type,
          .run = run == kNoRun ? std::nullopt : std::optional(run),
          .rank = program->rank(),
          .has_values = program->has_values(node),
          .node = node};
}

std::vector<StoredTensor> tensors_of(const std::shared_ptr<const Program>& program) {
  std::vector<StoredTensor> tensors;
  const auto add = [&](const std::string& name, const std::string& type, int64_t run,
                       const std::vector<NamedNode>& nodes) {
    for (const auto& [path, node] : nodes)
      tensors.push_back(
          tensor_at(program, node, path.empty() ? name : fmt::format("{}:{}", name, path), type, run));
  };
  for (const auto& [number, run] : program->runs) add("<input>", "", number, run.inputs);
  for (const ModuleCall& call : program->calls)
    add(listed_name(*program, call.module), program->trace.modules[call.module].type, call.run, call.outputs);
  std::ranges::stable_sort(tensors, {}, &StoredTensor::run);
  for (const Parameter* weight : program->parameters)
    add(program->parameter_name(*weight), weight->is_buffer ? "buffer" : "parameter", kNoRun,
        {{"", program->view(weight->tensor)}});
  return tensors;
}

bool has_added_arrays(const fs::path& trace) {
  return is_sketch(trace) ? !load_added_arrays(trace).empty()
                          : std::ranges::any_of(process_directories(trace), holds_arrays);
}

TensorSet open_added_arrays(const fs::path& trace) {
  TensorSet set;
  add_arrays(trace, set);
  return set;
}

bool holds_only_added_arrays(const fs::path& trace) {
  return !is_sketch(trace) && has_added_arrays(trace) &&
         std::ranges::none_of(process_directories(trace), has_operators);
}

TensorSet open_trace(const fs::path& trace) {
  TensorSet set{.is_recording = !holds_only_added_arrays(trace)};
  if (set.is_recording) {
    for (const auto& program : load_programs(trace)) add_tensors(program, false, set);
  }
  add_arrays(trace, set);
  return set;
}

}  // namespace layerdiff
