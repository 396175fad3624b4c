#pragma once

#include <functional>

#include "analyzer/judge/region.h"
#include "analyzer/system/lazy_engine.h"

namespace layerdiff {

// A hypothesis, as changes to a region.
struct Changes {
  std::map<NodeId, Array> values;
  std::map<std::pair<StepId, size_t>, Value> arguments;
  std::map<StepId, NodeId> skipped;  // the step hands on this operand
  // Rounds every input and result at random by this much, which shows how far rounding can move the region.
  double noise = 0;
  std::map<NodeId, Array> added;  // to these results of steps
};

// Why a region could not be replayed.
struct Obstacle {
  enum Kind : uint8_t {
    kError,
    kImpure,
    kFailed,
    kFewerResults,
    kOtherSize,
    kOtherShape,
    kSpecialTensor,
    kOpaqueArgument,
    kNotInSketch
  };
  Kind kind = kError;
  std::string op;
  std::string detail;  // an error's message, the kind of tensor or argument, or a weight's name
};

// The values of `holder` with the signs that a view of it has, which may be conjugated or negated lazily.
inline Array as_seen_through(const Array& values, const Tensor& holder, const Tensor& view) {
  return with_signs_flipped(values, holder.conjugated != view.conjugated, holder.negated != view.negated);
}

// Throws Error for an argument that the trace does not describe.
Argument argument_of(const Value& value, const std::function<Array(const Tensor&)>& values_of);

using StepResults = std::map<StepId, std::vector<Array>>;

struct Replay {
  const Program& program;
  const Region& region;
  LazyEngine& engine;
  // The float64 values of the region's frontier, leaves and weights. Empty for one of another shape.
  std::function<std::optional<Array>(NodeId)> input;

  // Computes `node` in float64. Steps already in `results` are not run again.
  std::variant<Array, Obstacle> run(NodeId node, const Changes& changes, StepResults& results) const;
};

// Some steps, in order, which take all else that they read as it was recorded.
class RecordedReplay {
 public:
  RecordedReplay(const Program& program, std::vector<StepId> steps, LazyEngine& engine);
  RecordedReplay(const RecordedReplay&) = delete;

  const Region& region() const { return region_; }
  bool has_inputs() const;
  std::variant<Array, Obstacle> run(NodeId node, const Changes& changes, StepResults& results) const {
    return replay_.run(node, changes, results);
  }

 private:
  Region region_;
  Replay replay_;
};

}  // namespace layerdiff
