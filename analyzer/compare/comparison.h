#pragma once

#include <functional>
#include <set>

#include "analyzer/compare/report.h"
#include "analyzer/judge/assessment.h"
#include "analyzer/quantization/unrounding.h"

namespace layerdiff {

struct CompareOptions {
  std::string device = "cpu";
  std::set<Cause> allowed_causes;
  std::optional<Tolerance> tolerance;  // replaces the judge
  bool is_partial = false;             // the candidate may leave out calls and samples
  Assessment::Order order;
  fs::path name_map;  // rules that rename the candidate's modules; empty for none
  // Called for each pair of processes, with its finished part of the report, while its tensors are at hand.
  // The traces are then read whole.
  std::function<void(const Assessment&, const Report&)> inspect;
  std::function<void(size_t done, size_t total)> progress;
  // Asks for the sensitivity, and is told how that gets on.
  std::function<void(size_t done, size_t total)> sensitivity;
  size_t window_events = kWindowEvents;  // a trace that has many times as many is compared in windows
  bool quotes_equal_tensors = true;      // their first element, which costs a piece of each its decompression

  bool allows_quantization() const { return allowed_causes.contains(Cause::kQuantization); }
};

// From the alignment on, for runs that are paired already.
Report compare_runs(Pair& pair, WeightPairs& weights, const RunPairing& runs, LazyEngine& engine,
                    const CompareOptions& options, Unrounding* unrounding = nullptr);

// One process of each side. The candidate is told which of its tensors are the reference's weights.
Report compare_programs(const Program& reference, Program& candidate, LazyEngine& engine,
                        const CompareOptions& options, Unrounding* unrounding = nullptr);

// Throws Error if a trace cannot be used at all.
Report compare(const fs::path& reference, const fs::path& candidate, const CompareOptions& options);

// Gets each pair that is compared by name, in the order of the report's layers and in one shape.
using PairObserver = std::function<void(const Layer&, const Array& reference, const Array& candidate)>;

// Each side is a trace, a tensor file or a directory of such files. Two recordings are left to compare();
// anything else is paired by name and held to a tolerance. Throws Error if a side cannot be used at all.
Report compare_paths(const fs::path& reference, const fs::path& candidate, const CompareOptions& options,
                     const PairObserver& observe = {});

}  // namespace layerdiff
