#pragma once

#include <algorithm>

#include "analyzer/engine_api.h"
#include "analyzer/system/words.h"
#include "analyzer/tuning.h"
#include "recorder/hash.h"

namespace layerdiff {

// Uninitialised. Throws Error past the size limit.
Array make_array(DType dtype, Shape shape);
Array make_zeros(DType dtype, Shape shape);

inline int64_t numel(const Array& array) { return numel(array.shape); }
inline int64_t real_count(const Array& array) { return numel(array) * (is_complex(array.dtype) ? 2 : 1); }
Bytes bytes_of(const Array& array);
Array reshaped(Array array, Shape shape);
Array permuted(const Array& array, std::span<const size_t> order);

// The elements of `view`, given those of `holder`, which lies in the same storage.
Array project(const Array& values, const Geometry& holder, const Geometry& view);

// The same after several writes, oldest first. What none of them wrote is zero.
Array assemble(const std::vector<std::pair<Array, Geometry>>& writes, Geometry view);

// Converts `count` real numbers; a complex one counts as two.
void read_doubles(DType dtype, const std::byte* from, int64_t count, double* into);

// As float64. A complex array gains a last dimension of 2.
Array to_doubles(const Array& array);
std::span<double> doubles(const Array& float64);
// A new array of float64, with `change` applied to each real number.
Array mapped(const Array& array, const auto& change) {
  const Array numbers = to_doubles(array);
  Array result = make_array(numbers.dtype, numbers.shape);
  std::ranges::transform(doubles(numbers), doubles(result).begin(), change);
  return result;
}
// The same for each pair of two arrays with equally many.
Array combined(const Array& a, const Array& b, const auto& combine) {
  const Array left = to_doubles(a), right = to_doubles(b);
  Array result = make_array(left.dtype, left.shape);
  std::ranges::transform(doubles(left), doubles(right), doubles(result).begin(), combine);
  return result;
}
// As bool. Empty unless every value is 0 or 1.
std::optional<Array> as_flags(const Array& array);
// Floating-point values as float64 or complex128, and others as they are.
Array widened(const Array& array);
DType widened(DType dtype);

// Floating-point values, rounded to a dtype of at least 16 bits. Empty for any other conversion.
std::optional<Array> narrowed(const Array& array, DType dtype);

// Carries out lazy conjugation and negation, in place.
void flip_signs(const Array& array, bool conjugated, bool negated);
// The same in a copy, if there is anything to do.
Array with_signs_flipped(const Array& array, bool conjugated, bool negated);

// The nearest value that `dtype` holds, for float16, bfloat16 and float32.
double rounded_to(DType dtype, double value);
// The nearest with this many significant decimal digits.
double to_digits(double value, int digits);

// Every order of `rank` dimensions, the identity first. Only that one above kMaxPermutedRank.
std::vector<std::vector<size_t>> dimension_orders(size_t rank);
Shape squeezed(const Shape& shape);
Shape index_of(int64_t position, const Shape& shape);
std::string to_string(const Shape& shape);

}  // namespace layerdiff
