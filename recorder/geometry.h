#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "recorder/dtype.h"

namespace layerdiff {

using Shape = std::vector<int64_t>;

struct ByteRange {
  uint64_t begin = 0;
  uint64_t end = 0;
  uint64_t size() const { return end - begin; }
};

// Where a tensor's elements lie in its storage. Strides and offset count elements.
struct Geometry {
  DType dtype = DType::kFloat32;
  Shape shape;
  Shape strides;
  int64_t offset = 0;

  static Geometry contiguous(DType dtype, Shape shape);

  int64_t numel() const;
  uint64_t dense_bytes() const { return numel() * info(dtype).size; }
  // From the first byte that an element touches to the last.
  ByteRange span() const;
  bool is_contiguous() const;
  // Whether the other members can be trusted: nothing negative, no overflow, and inside the storage.
  bool fits(uint64_t storage_bytes) const;

  auto operator<=>(const Geometry&) const = default;
  void fields(auto& visit) { visit(dtype, shape, strides, offset); }
};

int64_t numel(const Shape& shape);

// Both copy between `strided`, which points at the tensor's first element, and logical order in `dense`.
void gather(const Geometry& geometry, const std::byte* strided, std::byte* dense);
void scatter(const Geometry& geometry, const std::byte* dense, std::byte* strided);

// Calls visit(offset in the storage, offset in logical order, size) for each unbroken run of bytes.
void for_each_run(const Geometry& geometry, const std::function<void(uint64_t, uint64_t, uint64_t)>& visit);

}  // namespace layerdiff
