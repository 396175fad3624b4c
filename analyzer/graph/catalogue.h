// The tensors of a trace, under the names that users give them.
#pragma once

#include "analyzer/graph/program.h"

namespace layerdiff {

struct Entry {
  std::string name;  // a module's, with ":path" for one of several outputs
  std::string type;
  int64_t run = kNoRun;
  NodeId node = kNone;
};

// Each run's inputs and module outputs in order, then the weights.
std::vector<Entry> catalogue(const Program& program);

// The root has no name of its own, and is listed as <model>.
std::string listed_name(const Program& program, ModuleId module);

}  // namespace layerdiff
