// Each obligation starts open. Only evidence makes it agree or differ.
#pragma once

#include <deque>

#include "analyzer/compare/comparison.h"

namespace layerdiff {

// Both take the report with its findings in. A second assessment is of the candidate's repeated runs.

// Each run of the reference, and each sample of a batch, has a counterpart or an excuse.
void settle_runs(const std::deque<Assessment>& assessments, const RunPairing& runs, bool is_partial,
                 Report& report);
// What each run returns, and the last results of post-processing.
void settle_values(const std::deque<Assessment>& assessments, const CompareOptions& options, Report& report);

}  // namespace layerdiff
