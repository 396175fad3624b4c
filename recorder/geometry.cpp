#include "recorder/geometry.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>

namespace layerdiff {
namespace {

constexpr size_t kMaxDimensions = 64;
constexpr int64_t kMaxElements = int64_t{1} << 48;

struct Axis {
  int64_t size;
  int64_t stride;
};

// Innermost first, with neighbours that run on from each other merged.
std::vector<Axis> merged_axes(const Geometry& geometry) {
  std::vector<Axis> axes;
  for (size_t dim = geometry.shape.size(); dim-- > 0;) {
    const Axis axis{geometry.shape[dim], geometry.strides[dim]};
    if (axis.size == 1) continue;
    if (!axes.empty() && axes.back().size * axes.back().stride == axis.stride) {
      axes.back().size *= axis.size;
    } else {
      axes.push_back(axis);
    }
  }
  if (axes.empty()) axes.push_back({1, 1});
  return axes;
}

// Calls copy(strided offset, dense offset, bytes) over the tensor in logical order.
template <size_t kWidth>
void walk(const std::vector<Axis>& axes, int64_t count, const auto& copy) {
  const Axis row = axes.front();
  Shape index(axes.size());
  int64_t position = 0;
  for (int64_t done = 0; done < count; done += row.size) {
    if (row.stride == 1) {
      copy(position * kWidth, done * kWidth, row.size * kWidth);
    } else {
      for (int64_t i = 0; i < row.size; ++i) {
        copy((position + i * row.stride) * kWidth, (done + i) * kWidth, kWidth);
      }
    }
    for (size_t dim = 1; dim < axes.size(); ++dim) {
      position += axes[dim].stride;
      if (++index[dim] < axes[dim].size) break;
      position -= axes[dim].stride * axes[dim].size;
      index[dim] = 0;
    }
  }
}

void walk(const Geometry& geometry, const auto& copy) {
  const auto axes = merged_axes(geometry);
  const int64_t count = geometry.numel();
  switch (info(geometry.dtype).size) {
    case 1:
      return walk<1>(axes, count, copy);
    case 2:
      return walk<2>(axes, count, copy);
    case 4:
      return walk<4>(axes, count, copy);
    case 8:
      return walk<8>(axes, count, copy);
    default:
      return walk<16>(axes, count, copy);
  }
}

}  // namespace

int64_t numel(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

Geometry Geometry::contiguous(DType dtype, Shape shape) {
  Shape strides(shape.size());
  int64_t stride = 1;
  for (size_t dim = shape.size(); dim-- > 0;) {
    strides[dim] = stride;
    stride *= std::max<int64_t>(shape[dim], 1);
  }
  return {dtype, std::move(shape), std::move(strides), 0};
}

int64_t Geometry::numel() const { return layerdiff::numel(shape); }

ByteRange Geometry::span() const {
  if (numel() == 0) return {};
  int64_t last = offset;
  for (size_t dim = 0; dim < shape.size(); ++dim) last += (shape[dim] - 1) * strides[dim];
  const uint64_t width = info(dtype).size;
  return {offset * width, (last + 1) * width};
}

bool Geometry::is_contiguous() const {
  const auto axes = merged_axes(*this);
  return numel() == 0 || (axes.size() == 1 && axes.front().stride == 1);
}

bool Geometry::fits(uint64_t storage_bytes) const {
  if (!dtype_from_code(static_cast<int64_t>(dtype)) || shape.size() != strides.size() ||
      shape.size() > kMaxDimensions || offset < 0 || offset > kMaxElements) {
    return false;
  }
  int64_t count = 1;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    const int64_t size = std::max<int64_t>(shape[dim], 1);
    if (shape[dim] < 0 || strides[dim] < 0 || size > kMaxElements / count ||
        strides[dim] > kMaxElements / size) {
      return false;
    }
    count *= size;
  }
  return span().end <= storage_bytes;
}

void gather(const Geometry& geometry, const std::byte* strided, std::byte* dense) {
  walk(geometry,
       [=](size_t from, size_t to, size_t bytes) { std::memcpy(dense + to, strided + from, bytes); });
}

void scatter(const Geometry& geometry, const std::byte* dense, std::byte* strided) {
  walk(geometry,
       [=](size_t to, size_t from, size_t bytes) { std::memcpy(strided + to, dense + from, bytes); });
}

void for_each_run(const Geometry& geometry, const std::function<void(uint64_t, uint64_t, uint64_t)>& visit) {
  const uint64_t first = geometry.span().begin;
  walk(geometry, [&](size_t strided, size_t dense, size_t bytes) { visit(first + strided, dense, bytes); });
}

}  // namespace layerdiff
