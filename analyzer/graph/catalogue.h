// The tensors of a trace, under the names that users give them.
#pragma once

#include "analyzer/graph/program.h"
#include "analyzer/tensor/slice.h"

namespace layerdiff {

struct Entry {
  std::string name;  // a module's, with ":path" for one of several outputs
  std::string type;
  int64_t run = kNoRun;
  NodeId node = kNone;
  const Program* program = nullptr;
};

// Each run's inputs and module outputs in order, then the weights if asked for.
std::vector<Entry> catalogue(Program& program, bool with_weights);

struct Selection {
  std::vector<Entry> entries;  // by process, then in the catalogue's order; never empty
  Slice slice;
};

// What `text` means, as look_up() reads it, in all runs or in one. If nothing, throws Error with the nearest
// names; `trace` is for that message.
Selection select_tensors(std::span<const std::unique_ptr<Program>> programs, std::string_view text,
                         std::optional<int64_t> run, const std::filesystem::path& trace);

// The root has no name of its own, and is listed as <model>.
std::string listed_name(const Program& program, ModuleId module);

}  // namespace layerdiff
