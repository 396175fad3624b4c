// Gives a model's inputs the tensors that a call of the reference was given.
#pragma once

#include "analyzer/graph/program.h"

namespace layerdiff {

struct OnnxPort {
  std::string name;
  int element_type = 0;  // 0 if it takes no tensor
  Shape shape;           // with -1 for a size that is free
};

struct OnnxFeed {
  std::vector<NodeId> sources;  // for each port; kNone if the call has nothing for it
  Names missing;                // of those, the ones that have no usual value either
  int fit = 0;  // how many of the ports agree with their tensors in name, and how many in shape
  const Run* run = nullptr;
};

// By name, and then in order.
OnnxFeed feed_for(const Program& reference, const Run& run, const std::vector<OnnxPort>& ports);

// For each port, the output that holds the model's own version of a cache that `earlier` left, or "".
Names carried_outputs(const OnnxFeed& feed, const Run& earlier, const Program& reference,
                      const std::vector<OnnxPort>& ports, const Names& outputs);

// In the ports' dtypes. Throws Error.
std::vector<Array> values_of(const OnnxFeed& feed, const Program& reference,
                             const std::vector<OnnxPort>& ports);

}  // namespace layerdiff
