#pragma once

#include "analyzer/formats/tensor_set.h"
#include "analyzer/graph/load.h"

namespace layerdiff {

// layerdiff.add() writes a sub-trace of its own, which begins with this. Each array is a parameter there.
inline const Property kAddedArraysMark{"contents", "arrays"};

// The root has no name of its own, and is listed as <model>.
std::string listed_name(const Program& program, ModuleId module);
StoredTensor tensor_at(const std::shared_ptr<const Program>& program, NodeId node, const std::string& name,
                       const std::string& type, int64_t run);
// Each run's inputs and module outputs in order, with ":path" for one of several, and then the weights.
std::vector<StoredTensor> tensors_of(const std::shared_ptr<const Program>& program);

bool has_added_arrays(const fs::path& trace);
Programs load_added_arrays(const fs::path& trace);
bool holds_only_added_arrays(const fs::path& trace);
TensorSet open_added_arrays(const fs::path& trace);

// The inputs, module outputs and weights of a trace, and then the arrays that were added to it.
TensorSet open_trace(const fs::path& trace);

}  // namespace layerdiff
