// Parts of a tensor, in NumPy's notation for basic indexing.
#pragma once

#include <optional>
#include <string_view>

#include "analyzer/tensor/array.h"

namespace layerdiff {

// The indices that a slice takes along one dimension.
struct IndexRange {
  int64_t first = 0;
  int64_t count = 0;
  int64_t step = 1;
  bool is_single = false;  // an index and not a range, so the dimension is dropped
};

class Slice {
 public:
  Slice() = default;  // the whole tensor
  // From the text between the brackets, such as "0,-1,...,2:8:2". Throws Error.
  explicit Slice(std::string_view text);

  bool is_whole() const { return subscripts_.empty(); }
  // One for each dimension. Throws Error if there are too many indices, or one is out of range.
  std::vector<IndexRange> ranges(const Shape& shape) const;
  // In the array's own dtype. Throws as ranges() does.
  Array of(const Array& array) const;

 private:
  struct Subscript {
    std::optional<int64_t> start, stop;
    int64_t step = 1;
    bool is_single = false;
  };

  static Subscript parse_subscript(std::string_view text);
  static IndexRange range_of(const Subscript& subscript, size_t dim, const Shape& shape);

  std::vector<Subscript> subscripts_;
  std::optional<size_t> ellipsis_;  // how many subscripts precede it
};

}  // namespace layerdiff
