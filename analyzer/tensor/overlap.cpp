#include "analyzer/tensor/overlap.h"

#include <algorithm>

namespace layerdiff {
namespace {

struct Axis {
  int64_t stride = 1;
  int64_t size = 1;
};

struct Interval {
  int64_t first = 0;
  int64_t count = 1;
};

// Innermost first, with neighbours that follow each other in memory merged.
std::vector<Axis> axes_of(const Geometry& geometry) {
  std::vector<Axis> axes, merged;
  for (size_t dim = 0; dim < geometry.shape.size(); ++dim) {
    if (geometry.shape[dim] > 1 && geometry.strides[dim] > 0)
      axes.push_back({geometry.strides[dim], geometry.shape[dim]});
  }
  std::ranges::sort(axes, {}, &Axis::stride);
  for (const Axis& axis : axes) {
    if (!merged.empty() && merged.back().stride * merged.back().size == axis.stride) {
      merged.back().size *= axis.size;
    } else {
      merged.push_back(axis);
    }
  }
  return merged;
}

// The view as one interval for each digit of an offset, in a number system whose places are `strides`.
std::optional<std::vector<Interval>> digits_of(const std::vector<Axis>& axes, int64_t offset,
                                               const Shape& strides) {
  std::vector<Interval> digits(strides.size());
  for (size_t place = strides.size(); place-- > 0; offset %= strides[place])
    digits[place].first = offset / strides[place];
  for (auto [stride, size] : axes) {
    auto place = static_cast<size_t>(std::ranges::find(strides, stride) - strides.begin());
    for (; place + 1 < strides.size() && size * strides[place] > strides[place + 1]; ++place) {
      const int64_t base = strides[place + 1] / strides[place];
      if (digits[place].count > 1 || strides[place + 1] % strides[place] != 0 || size % base != 0)
        return std::nullopt;
      digits[place].count = base;
      size /= base;
    }
    if (digits[place].count > 1) return std::nullopt;
    digits[place].count = size;
  }
  int64_t below = 0;
  for (size_t place = 0; place < strides.size(); ++place) {
    if (below >= strides[place]) return std::nullopt;  // a carry
    below += (digits[place].first + digits[place].count - 1) * strides[place];
  }
  return digits;
}

bool spans_overlap(const Geometry& a, const Geometry& b) {
  return a.span().begin < b.span().end && b.span().begin < a.span().end;
}

}  // namespace

std::optional<int64_t> shared_elements(const Geometry& a, const Geometry& b) {
  if (!spans_overlap(a, b)) return 0;
  if (a.dtype != b.dtype) return std::nullopt;
  const std::vector<Axis> a_axes = axes_of(a), b_axes = axes_of(b);
  Shape strides{1};
  for (const auto* axes : {&a_axes, &b_axes})
    std::ranges::transform(*axes, std::back_inserter(strides), &Axis::stride);
  std::ranges::sort(strides);
  strides.erase(std::ranges::unique(strides).begin(), strides.end());
  const auto left = digits_of(a_axes, a.offset, strides), right = digits_of(b_axes, b.offset, strides);
  if (!left || !right) return std::nullopt;
  int64_t shared = 1;
  for (size_t place = 0; place < strides.size(); ++place) {
    const Interval x = (*left)[place], y = (*right)[place];
    shared *=
        std::max<int64_t>(std::min(x.first + x.count, y.first + y.count) - std::max(x.first, y.first), 0);
  }
  return shared;
}

int64_t stored_elements(const Geometry& geometry) {
  int64_t count = 1;
  for (size_t dim = 0; dim < geometry.shape.size(); ++dim) {
    if (geometry.strides[dim] != 0 || geometry.shape[dim] == 0) count *= geometry.shape[dim];
  }
  return count;
}

bool covers(const Geometry& outer, const Geometry& inner) {
  if (outer == inner) return true;
  const ByteRange around = outer.span(), within = inner.span();
  if (within.begin < around.begin || around.end < within.end) return false;
  return outer.dense_bytes() == around.size() || shared_elements(outer, inner) == stored_elements(inner);
}

bool may_overlap(const Geometry& a, const Geometry& b) { return shared_elements(a, b) != 0; }

}  // namespace layerdiff
