// The tensors that the page lists, and which of them matter most.
#pragma once

#include "analyzer/render/phrases.h"

namespace layerdiff {

// A module's output, a model's input, or a faulty tensor between module outputs.
struct PageRow {
  Layer layer;
  Standing standing = Standing::kNotCompared;
  double own_deviation = NAN;  // where a replay on the candidate's inputs gave it
  bool is_input = false;
  size_t process = 0;
  std::optional<size_t> detail;  // its key
  StepLists steps;               // that its finding is about, beyond its link's regions
};

// In execution order, run by run.
std::vector<PageRow> rows_of(const Assessment& assessment, const Report& report);

// Where the finding shows best.
std::optional<size_t> row_of(std::span<const PageRow> rows, const Finding& finding);

// For each row; the lower, the sooner it gets room on the page. A finding's own row has the least.
std::vector<size_t> remoteness_of(std::span<const PageRow> rows, const Report& report);

std::vector<size_t> nearest_first(const std::vector<size_t>& remoteness);

// Rows of a report with no finding are at least this remote.
constexpr size_t kFarFromFindings = size_t{1} << 32;

}  // namespace layerdiff
