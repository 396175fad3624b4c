// The trace that is made of ONNX Runtime's, while its nodes are opened one by one.
#pragma once

#include <set>

#include "analyzer/tensor/array.h"
#include "recorder/tensor_store.h"

namespace layerdiff::onnx {

// How integer levels stand for real numbers: (level - zero point) * scale.
struct Scaling {
  std::vector<double> scales, zero_points;
  int64_t axis = -1;  // along which they run, if there are several
  int64_t block = 0;  // places of that axis that share one, if they run along all others too
  auto operator<=>(const Scaling&) const = default;
};

// The runtime's own casts around a node that it has no kernel of float16 for.
inline bool is_widening(const Site& node) { return node.function.starts_with("InsertedPrecisionFreeCast"); }

// A tensor is "recorded" if it is numbered as the recording has it, and "opened" otherwise. Snapshots are
// numbered as they are first needed, which keeps an operand's below its reader's.
class Rewriting {
 public:
  explicit Rewriting(const ProcessTrace& trace) : recorded(trace), store_(trace) {}

  const ProcessTrace& recorded;
  const bool widens_halves = std::ranges::any_of(recorded.sites, is_widening);
  ProcessTrace made;  // its schemas follow the recorded ones
  std::map<Tensor, Tensor> opened;
  std::map<Tensor, Scaling>
      scalings;  // of recorded levels that are opened as the numbers that they stand for
  std::map<SnapshotId, const Operator*> producers;
  std::set<SnapshotId> constants, sizes;  // the second are computed from shapes alone
  std::set<SnapshotId> halves;  // float16 in the model, and float32 only since the runtime lacks a kernel
  std::map<SnapshotId, std::string> names;                             // of constants
  std::map<std::tuple<Tensor, Scaling, std::string>, Tensor> derived;  // from a constant, for some purpose

  // Empty if they were not recorded.
  std::optional<Array> values(const Tensor& tensor) const;
  // A tensor that nothing has opened otherwise is taken over as it is.
  Tensor open(const Tensor& tensor);
  // With no values.
  Tensor add_tensor(DType dtype, Shape shape);
  Tensor add_constant(const Array& values);
  void take_values(SnapshotId into, const Tensor& tensor);
  void put_values(SnapshotId into, const Array& values);
  // For the model that this module or node is of.
  void declare_weight(const Tensor& tensor, const std::string& name, ModuleId module);
  SchemaId schema_for(Schema schema);
  void move_into(ProcessTrace& trace) &&;

 private:
  TensorStore store_;
  std::map<Names, SchemaId> schemas_;
};

}  // namespace layerdiff::onnx
