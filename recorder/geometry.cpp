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

// Calls visit(position in the storage, position in logical order) for the start of each innermost row.
void walk_rows(const std::vector<Axis>& axes, int64_t count, const auto& visit) {
  Shape index(axes.size() > 1 ? axes.size() : 0);
  int64_t position = 0;
  for (int64_t done = 0; done < count; done += axes.front().size) {
    visit(position, done);
    for (size_t dim = 1; dim < axes.size(); ++dim) {
      position += axes[dim].stride;
      if (++index[dim] < axes[dim].size) break;
      position -= axes[dim].stride * axes[dim].size;
      index[dim] = 0;
    }
  }
}

void walk_elements(const std::vector<Axis>& axes, int64_t count, const auto& visit) {
  walk_rows(axes, count, [&visit, row = axes.front()](int64_t position, int64_t done) {
    for (int64_t i = 0; i < row.size; ++i) visit(position + i * row.stride, done + i);
  });
}

// Calls copy(strided offset, dense offset, bytes) over the tensor in logical order.
template <size_t kWidth>
void walk(const std::vector<Axis>& axes, int64_t count, const auto& copy) {
  if (axes.front().stride == 1) {
    const int64_t row_bytes = axes.front().size * kWidth;
    walk_rows(axes, count,
              [&](int64_t position, int64_t done) { copy(position * kWidth, done * kWidth, row_bytes); });
  } else {
    walk_elements(axes, count,
                  [&](int64_t position, int64_t done) { copy(position * kWidth, done * kWidth, kWidth); });
  }
}

// The same in an order that suits the cache: a transposition goes tile by tile.
template <size_t kWidth>
void walk_in_tiles(const std::vector<Axis>& axes, int64_t count, const auto& copy) {
  constexpr int64_t kTile = 16;
  const auto unit = std::ranges::find(axes, 1, &Axis::stride);
  if (unit == axes.begin() || unit == axes.end() || count == 0) return walk<kWidth>(axes, count, copy);
  // The rest is a batch of matrices, whose rows are all that lies inside the axis of stride 1.
  const int64_t rows = unit->size;
  std::vector<Axis> inner(axes.begin(), unit), outer(unit + 1, axes.end());
  int64_t columns = 1;
  for (const Axis& axis : inner) columns *= axis.size;
  if (outer.empty()) outer.push_back({1, 0});
  walk_elements(outer, count / (rows * columns), [&](int64_t matrix, int64_t index) {
    for (int64_t first = 0; first < rows; first += kTile) {
      const int64_t height = std::min(kTile, rows - first), dense = (index * rows + first) * columns;
      walk_elements(inner, columns, [&](int64_t position, int64_t column) {
        for (int64_t row = 0; row < height; ++row) {
          copy((matrix + first + position + row) * kWidth, (dense + row * columns + column) * kWidth, kWidth);
        }
      });
    }
  });
}

void with_width(DType dtype, const auto& action) {
  switch (info(dtype).size) {
    case 1:
      return action.template operator()<1>();
    case 2:
      return action.template operator()<2>();
    case 4:
      return action.template operator()<4>();
    case 8:
      return action.template operator()<8>();
    default:
      return action.template operator()<16>();
  }
}

void walk(const Geometry& geometry, const auto& copy) {
  with_width(geometry.dtype,
             [&]<size_t kWidth>() { walk<kWidth>(merged_axes(geometry), geometry.numel(), copy); });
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
  int64_t expected = 1;
  bool dense = true;
  for (size_t dim = shape.size(); dim-- > 0; expected *= shape[dim])
    dense &= shape[dim] == 1 || strides[dim] == expected;
  return dense || expected == 0;
}

bool Geometry::fits(uint64_t storage_bytes) const {
  if (!dtype_from_code(static_cast<int64_t>(dtype)) || shape.size() != strides.size() ||
      shape.size() > kMaxDimensions || offset < 0 || offset > kMaxElements) {
    return false;
  }
  int64_t count = 1;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    const int64_t size = std::max<int64_t>(shape[dim], 1);
    int64_t extent = 0;
    if (shape[dim] < 0 || strides[dim] < 0 || __builtin_mul_overflow(count, size, &count) ||
        __builtin_mul_overflow(strides[dim], size, &extent) || std::max(count, extent) > kMaxElements) {
      return false;
    }
  }
  return span().end <= storage_bytes;
}

void gather(const Geometry& geometry, const std::byte* strided, std::byte* dense) {
  const auto copy = [=](size_t from, size_t to, size_t bytes) {
    std::memcpy(dense + to, strided + from, bytes);
  };
  with_width(geometry.dtype,
             [&]<size_t kWidth>() { walk_in_tiles<kWidth>(merged_axes(geometry), geometry.numel(), copy); });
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
