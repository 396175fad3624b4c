#pragma once

#include "analyzer/graph/program.h"

namespace layerdiff {

// Puts other values in place of a tensor's recorded ones. Its neighbours in the storage get those that they
// have in `rest_from`. Throws Error if the values do not fit.
void overwrite(Program& program, const Tensor& tensor, const Array& values, SnapshotId rest_from);

}  // namespace layerdiff
