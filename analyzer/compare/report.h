// The result of a comparison, as plain values.
#pragma once

#include <cmath>

#include "analyzer/compare/remarks.h"

namespace layerdiff {

// One output of one module call.
struct Layer {
  Place place;
  std::string output;  // its path in a tuple or dict
  Shape shape;
  std::optional<Metrics> metrics;  // empty if it was not compared
  double own_error = NAN;          // in units of the dtype's epsilon, where it is a source of error
  bool at_fault = false;
  bool is_rounding = false;   // its whole error, inherited or not
  bool is_unchecked = false;  // for an error of its own
  int64_t outside_tolerance = 0;
  NodeId node = kNone;         // in the reference's program, if there is one
  std::optional<size_t> link;  // that holds its values, in its process's first alignment
};

struct SettingDifference {
  std::string setting;
  std::string reference;
  std::string candidate;
};

enum class Verdict : uint8_t { kMatch, kDiverged, kInconclusive };  // also the exit status

struct ObligationCounts {
  size_t agree = 0, differ = 0, open = 0;
};

// Of a training step, summed over its backward passes. NaN where a side has none.
struct Losses {
  double reference = NAN, candidate = NAN;
};

// What a module's own error, alone, does to the reference's outputs. Both are relative.
struct Sensitivity {
  std::string module;
  double own_error = 0, effect = 0;
};

struct Report : Findings {
  std::vector<Layer> layers;
  std::vector<Layer> outputs;
  std::vector<SettingDifference> differences;
  std::vector<remark::Any> notes;
  std::vector<remark::Any> left_out;  // what the verdict does not cover, which its headline says
  std::vector<remark::Any> doubts;    // why obligations are open
  std::vector<Losses> losses;
  std::optional<std::vector<Sensitivity>> sensitivity;  // largest effect first, if it was asked for
  ObligationCounts obligations;
  bool by_name = false;  // of tensors paired by name, with no model and no operators

  // A finding is one that reaches an obligation and is not allowed. Any other is a warning.
  Verdict verdict() const {
    if (!findings.empty()) return Verdict::kDiverged;
    const bool is_earned = obligations.open == 0 && obligations.agree + obligations.differ > 0;
    return is_earned ? Verdict::kMatch : Verdict::kInconclusive;
  }
  void leave_open(remark::Any doubt, size_t count = 1) {
    doubts.push_back(std::move(doubt));
    obligations.open += count;
  }
  size_t compared_count() const {
    return std::ranges::count_if(layers, [](const Layer& layer) { return layer.metrics.has_value(); });
  }
};

}  // namespace layerdiff
