// Simple relations between two arrays.
#pragma once

#include <optional>

#include "analyzer/tensor/metrics.h"

namespace layerdiff {

// got = factor * wanted + offset, by least squares over the pairs that are finite.
class LineFit {
 public:
  void add(double wanted, double got);

  double factor() const;
  double offset() const { return got_mean_ - factor() * wanted_mean_; }
  double unexplained_squares() const;
  double total_squares() const { return got_squares_; }
  int64_t count() const { return count_; }

 private:
  int64_t count_ = 0;
  double wanted_mean_ = 0, got_mean_ = 0;
  double wanted_squares_ = 0, got_squares_ = 0, products_ = 0;  // about the means
};

// The same non-zero difference in every element.
std::optional<double> constant_offset(const Array& wanted, const Array& got);

// The deviation between the two once both are sorted.
double deviation_in_any_order(const Array& wanted, const Array& got);

struct Rearrangement {
  Shape shape;  // that is permuted
  std::vector<size_t> order;
  bool is_viewed_first = false;  // as that shape, which is not its own
};

// The permutation that makes `got` of `wanted`, within `allowed`.
std::optional<Rearrangement> find_rearrangement(const Array& wanted, const Array& got, double allowed);

// A view of `offered` that lists the `wanted` values in order, each within `tolerance`: any mix of reshape,
// permute, slice and repeat. `offered` is in the logical order of `layout`, whose storage the view refers to.
std::optional<Geometry> find_view(std::span<const double> wanted, std::span<const double> offered,
                                  const Geometry& layout, double tolerance);

}  // namespace layerdiff
