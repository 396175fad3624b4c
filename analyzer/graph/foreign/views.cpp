#include "analyzer/graph/foreign/views.h"

#include <numeric>

namespace layerdiff::foreign {

void require_bounded(const Shape& shape) {
  require(Geometry{DType::kUInt8, shape, Shape(shape.size(), 0)}.fits(1));
}

int64_t axis_in(int64_t rank, int64_t axis) {
  require(axis >= -rank && axis < rank);
  return axis < 0 ? axis + rank : axis;
}

Shape with_size(Shape shape, int64_t axis, int64_t size) {
  shape[axis_in(std::ssize(shape), axis)] = size;
  return shape;
}

Value permute(Value value, const Shape& order) {
  const Geometry before = value.tensor.geometry;
  Shape all(before.shape.size());
  std::iota(all.begin(), all.end(), 0);
  require(std::ranges::is_permutation(order, all));
  for (size_t dim = 0; dim < order.size(); ++dim) {
    value.tensor.geometry.shape[dim] = before.shape[order[dim]];
    value.tensor.geometry.strides[dim] = before.strides[order[dim]];
  }
  return value;
}

Value transpose(const Value& value, int64_t first, int64_t second) {
  Shape order(rank_of(value));
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[axis_in(rank_of(value), first)], order[axis_in(rank_of(value), second)]);
  return permute(value, order);
}

Value slice(Value value, int64_t axis, int64_t start, int64_t count, int64_t step) {
  Geometry& geometry = value.tensor.geometry;
  axis = axis_in(rank_of(value), axis);
  const int64_t size = geometry.shape[axis];
  if (count <= 1) step = 1;
  require(step > 0 && count >= 0 &&
          (count == 0 || (start >= 0 && start < size && count - 1 <= (size - 1 - start) / step)));
  if (count > 0) geometry.offset += start * geometry.strides[axis];
  geometry.shape[axis] = count;
  geometry.strides[axis] *= step;
  return value;
}

Value select(Value value, int64_t axis, int64_t index) {
  axis = axis_in(rank_of(value), axis);
  value = slice(value, axis, axis_in(size_of(value, axis), index), 1);
  for (Shape* list : {&value.tensor.geometry.shape, &value.tensor.geometry.strides})
    list->erase(list->begin() + axis);
  return value;
}

Value expand(Value value, const Shape& shape) {
  Geometry& geometry = value.tensor.geometry;
  require_bounded(shape);
  require(shape.size() >= geometry.shape.size());
  geometry.strides.insert(geometry.strides.begin(), shape.size() - geometry.shape.size(), 0);
  geometry.shape.insert(geometry.shape.begin(), shape.size() - geometry.shape.size(), 1);
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (geometry.shape[dim] == shape[dim]) continue;
    require(geometry.shape[dim] == 1);
    geometry.strides[dim] = 0;
  }
  geometry.shape = shape;
  return value;
}

// From the innermost dimension outwards, each new one takes its size out of a run of evenly spaced elements.
std::optional<Value> view_as(Value value, const Shape& shape) {
  const Geometry from = value.tensor.geometry;
  require_bounded(shape);
  require(numel(shape) == from.numel());
  Geometry& to = value.tensor.geometry = Geometry::contiguous(from.dtype, shape);
  to.offset = from.offset;
  if (from.is_contiguous() || from.numel() == 0) return value;
  size_t next = from.shape.size();
  int64_t left = 1, stride = 1;
  for (size_t dim = shape.size(); dim-- > 0;) {
    while (left % shape[dim] != 0) {
      if (from.shape[--next] == 1) continue;
      if (left > 1 && from.strides[next] != stride * left) return std::nullopt;
      if (left == 1) stride = from.strides[next];
      left *= from.shape[next];
    }
    to.strides[dim] = stride;
    stride *= shape[dim];
    left /= shape[dim];
  }
  return value;
}

}  // namespace layerdiff::foreign
