// A reference without most of its values, and how it gets them back.
#pragma once

#include "analyzer/graph/program.h"
#include "analyzer/system/lazy_engine.h"

namespace layerdiff {

// The bytes of the file. Throws Error unless the trace is whole and intact.
std::vector<std::byte> make_sketch(const fs::path& trace);

// Gives a sketch the contents that the candidate has too, and those that its own steps make of them.
// The candidate has to outlive the use of the values. Returns how many steps were computed again.
size_t restore_values(const Program& sketch, const Program& candidate, LazyEngine& engine);

// Gives it the weights that the candidate holds in another order, another dtype or other blocks.
void find_weights(const Program& sketch, const Program& candidate);

// Those of the runs and of their post-processing, and all that these rest on, in order.
// The search passes only the operands for which `is_followed` holds.
std::vector<StepId> compared_steps(const Program& program,
                                   const std::function<bool(const Operand&)>& is_followed);

// Makes these the values of some tensors on one snapshot. Pieces that the `lacking` touch stay missing.
void supply(const Program& sketch, SnapshotId snapshot, const std::vector<std::pair<Array, Geometry>>& known,
            const std::vector<Geometry>& lacking = {});

}  // namespace layerdiff
