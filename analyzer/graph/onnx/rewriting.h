// What is known of a trace of ONNX Runtime, while its nodes are opened.
#pragma once

#include <set>

#include "analyzer/graph/foreign/steps.h"

namespace layerdiff::onnx {

using namespace foreign;

// How integer levels stand for real numbers: (level - zero point) * scale.
struct Scaling {
  std::vector<double> scales, zero_points;
  int64_t axis = -1;  // along which they run, if there are several
  int64_t block = 0;  // places of that axis that share one, if they run along all others too
  auto operator<=>(const Scaling&) const = default;
};

// The runtime's own casts around a node that it has no kernel of float16 for.
inline bool is_widening(const Site& node) { return node.function.starts_with("InsertedPrecisionFreeCast"); }

class Rewriting : public TraceBuilder {
 public:
  using TraceBuilder::TraceBuilder;

  const bool widens_halves = std::ranges::any_of(recorded.sites, is_widening);
  std::map<Tensor, Tensor> opened;
  std::map<Tensor, Scaling>
      scalings;  // of recorded levels that are opened as the numbers that they stand for
  std::map<SnapshotId, const Operator*> producers;
  std::set<SnapshotId> constants, sizes;  // the second are computed from shapes alone
  std::set<SnapshotId> halves;  // float16 in the model, and float32 only since the runtime lacks a kernel
  std::map<SnapshotId, std::string> names;                             // of constants
  std::map<std::tuple<Tensor, Scaling, std::string>, Tensor> derived;  // from a constant, for some purpose

  // A tensor that nothing has opened otherwise is taken over as it is.
  Tensor open(const Tensor& tensor);
  // For the model that this module or node is of.
  void declare_weight(const Tensor& tensor, const std::string& name, ModuleId module);
};

}  // namespace layerdiff::onnx
