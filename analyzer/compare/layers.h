#pragma once

#include <deque>

#include "analyzer/compare/comparison.h"

namespace layerdiff {

// Gives each of the reference's module outputs the metrics of the link that holds its values.
class LayerMeter {
 public:
  LayerMeter(const Assessment& assessment, std::optional<Tolerance> tolerance);

  Layer measure_output(ModuleId module, int64_t run, const NamedNode& output) const;
  // For a linked tensor that need not be a module's output.
  Layer measure_link(size_t link, Place place) const;

 private:
  std::optional<size_t> best_link(NodeId node, bool is_returned) const;
  void judge(size_t link, Layer& layer) const;

  const Assessment& assessment_;

  std::optional<Tolerance> tolerance_;
  std::multimap<SnapshotId, size_t> links_;  // by what their reference tensor is, or is a copy of
  std::set<Hash> candidate_constants_;
};

// The reference's and the candidate's values that a layer's metrics are of. Empty if either cannot be read.
std::optional<std::pair<Array, Array>> layer_values(const Assessment& assessment, const Layer& layer);

void add_layers(const Assessment& assessment, const CompareOptions& options, Report& report);

// The rule that users know: the finding is the first layer with an element outside the tolerance.
void apply_tolerance(const std::deque<Assessment>& assessments, const CompareOptions& options,
                     Report& report);

// A layer is at fault only if a finding or a warning names it, or a module inside it. Any other inherits.
void clear_unblamed_layers(Report& report);

}  // namespace layerdiff
