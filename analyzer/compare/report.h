// The result of a comparison, as plain values.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>

#include "analyzer/tensor/metrics.h"

namespace layerdiff {

constexpr const char* kInputModule = "<input>";
constexpr const char* kOutputModule = "<output>";

// A place in the reference.
struct Place {
  std::string module;
  std::string type;
  int64_t run = 0;
  std::optional<std::string> model;  // where there are several
  std::optional<int64_t> rank;
  std::string step;  // of generation: "prefill" or "decode step 3"
};

struct Finding {
  Place place;
  std::string op;
  std::string cause;
  std::string message;
  std::string proof;  // empty if the cause is not proved
  std::string fix;
  std::vector<std::string> layers;  // all that this one mistake touches
  std::vector<int64_t> runs;
  std::string reference_source;
  std::string candidate_source;
  std::vector<std::string> reference_operators;
  std::vector<std::string> candidate_operators;
  std::optional<size_t> link;  // where it first shows, in its process's first alignment
};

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
  int node = -1;               // in the reference's program, if there is one
  std::optional<size_t> link;  // that holds its values, in its process's first alignment
};

struct Difference {
  std::string setting;
  std::string reference;
  std::string candidate;
};

enum class Verdict : uint8_t { kMatch, kDiverged, kInconclusive };  // also the exit status

struct Report {
  std::vector<Finding> findings;
  std::vector<Finding> warnings;
  std::vector<Layer> layers;
  std::vector<Layer> outputs;
  std::vector<Difference> differences;
  std::vector<std::string> notes;
  std::vector<std::string> doubts;  // each is a reason why no match can be promised
  bool by_name = false;             // of tensors paired by name, with no model and no operators

  Verdict verdict() const {
    if (!findings.empty()) return Verdict::kDiverged;
    return doubts.empty() ? Verdict::kMatch : Verdict::kInconclusive;
  }
  size_t compared_count() const {
    return std::ranges::count_if(layers, [](const Layer& layer) { return layer.metrics.has_value(); });
  }
};

std::string to_text(const Report& report, bool all_layers, bool in_colour = false);
std::string to_json(const Report& report);

}  // namespace layerdiff
