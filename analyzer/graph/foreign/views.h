// PyTorch's views, as geometry. Each throws Unsupported for arguments that do not fit the tensor.
#pragma once

#include <exception>
#include <optional>

#include "recorder/records.h"

namespace layerdiff::foreign {

// The table has no meaning for a node as it stands.
struct Unsupported : std::exception {};

inline void require(bool holds) {
  if (!holds) throw Unsupported();
}

inline const Shape& shape_of(const Value& value) { return value.tensor.geometry.shape; }
inline DType dtype_of(const Value& value) { return value.tensor.geometry.dtype; }
inline int64_t rank_of(const Value& value) { return std::ssize(shape_of(value)); }
inline bool is_tensor(const Value& value) { return value.kind == ValueKind::kTensor; }
inline Value tensor_value(const Tensor& tensor) { return {.kind = ValueKind::kTensor, .tensor = tensor}; }

// For sizes that come from a node's arguments, before anything multiplies them.
void require_bounded(const Shape& shape);

// From the start, for one that may count from the end.
int64_t axis_in(int64_t rank, int64_t axis);
inline int64_t size_of(const Value& value, int64_t axis) {
  return shape_of(value)[axis_in(rank_of(value), axis)];
}
Shape with_size(Shape shape, int64_t axis, int64_t size);

Value permute(Value value, const Shape& order);
Value transpose(const Value& value, int64_t first, int64_t second);
Value slice(Value value, int64_t axis, int64_t start, int64_t count, int64_t step = 1);
Value select(Value value, int64_t axis, int64_t index);
Value expand(Value value, const Shape& shape);
// Empty if its strides allow none.
std::optional<Value> view_as(Value value, const Shape& shape);

}  // namespace layerdiff::foreign
