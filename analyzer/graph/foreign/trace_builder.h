// The trace that is made of another runtime's, while its nodes are opened one by one.
#pragma once

#include "analyzer/tensor/array.h"
#include "recorder/tensor_store.h"

namespace layerdiff::foreign {

// A tensor is "recorded" if it is numbered as the recording has it, and "opened" otherwise. Snapshots are
// numbered as they are first needed, which keeps an operand's below its reader's.
class TraceBuilder {
 public:
  explicit TraceBuilder(const ProcessTrace& trace) : recorded(trace), store_(trace) {}

  const ProcessTrace& recorded;
  ProcessTrace made;  // its schemas follow the recorded ones

  // Empty if they were not recorded.
  std::optional<Array> values(const Tensor& tensor) const;
  // With no values.
  Tensor add_tensor(DType dtype, Shape shape);
  Tensor add_constant(const Array& values);
  void take_values(SnapshotId into, const Tensor& tensor);
  void put_values(SnapshotId into, const Array& values);
  // False unless the view is all of its snapshot, in some order.
  bool fill_through(const Tensor& view, const Array& values);
  SchemaId schema_for(Schema schema);
  void move_into(ProcessTrace& trace) &&;

 private:
  TensorStore store_;
  std::map<Names, SchemaId> schemas_;
};

}  // namespace layerdiff::foreign
