#pragma once

#include <filesystem>
#include <set>

#include "analyzer/report/report.h"

namespace layerdiff {

struct CompareOptions {
  std::string device = "cpu";
  std::set<std::string> allowed_causes;
  std::optional<Tolerance> tolerance;  // replaces the judge
};

// load -> align -> measure -> explain. Throws Error if a trace cannot be used at all.
Report compare(const std::filesystem::path& reference, const std::filesystem::path& candidate,
               const CompareOptions& options);

}  // namespace layerdiff
