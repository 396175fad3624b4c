// A region too large to replay at once, taken some rows at a time.
#pragma once

#include "analyzer/judge/trial.h"

namespace layerdiff {

// The ways to cut a large region, each as its first slice. Empty for a small one.
std::vector<RowRange> first_slices(const Trial& whole);

// Empty after the last.
std::optional<RowRange> next_slice(const RowRange& rows);

// Whether a side's steps give, from these rows of its own inputs, the rows that it recorded. No table says
// along which dimensions an operator keeps rows apart, so the recorded values have to.
bool keeps_rows_apart(Trial& slice, Side side);

}  // namespace layerdiff
