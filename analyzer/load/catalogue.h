// The tensors of a trace, under the names that users give them.
#pragma once

#include "analyzer/load/program.h"

namespace layerdiff {

struct Entry {
  std::string name;  // a module's, with ":path" for one of several outputs
  std::string type;
  int64_t run = kNoRun;
  NodeId node = kNone;

  bool answers_to(const std::string& wanted) const;
};

// Each run's inputs and module outputs in order, then the weights if asked for.
std::vector<Entry> catalogue(Program& program, bool with_weights);

// The root has no name of its own, and is listed as <model>.
std::string listed_name(const Program& program, ModuleId module);

}  // namespace layerdiff
