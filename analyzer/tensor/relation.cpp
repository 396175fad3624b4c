#include "analyzer/tensor/relation.h"

#include <algorithm>
#include <cmath>

namespace layerdiff {
namespace {

Array sorted(const Array& array) {
  Array result = mapped(array, std::identity());
  std::ranges::sort(doubles(result), {}, [](double value) {
    return std::isnan(value) ? std::pair(true, 0.0) : std::pair(false, value);
  });
  return result;
}

}  // namespace

void LineFit::add(double wanted, double got) {
  if (!std::isfinite(wanted) || !std::isfinite(got)) return;
  const double x = wanted - wanted_mean_, y = got - got_mean_;
  wanted_mean_ += x / static_cast<double>(++count_);
  got_mean_ += y / static_cast<double>(count_);
  wanted_squares_ += x * (wanted - wanted_mean_);
  got_squares_ += y * (got - got_mean_);
  products_ += x * (got - got_mean_);
}

double LineFit::factor() const { return wanted_squares_ > 0 ? products_ / wanted_squares_ : 1; }

double LineFit::unexplained_squares() const {
  return wanted_squares_ > 0 ? std::max(0.0, got_squares_ - products_ * factor()) : got_squares_;
}

std::optional<double> constant_offset(const Array& wanted, const Array& got) {
  if (!comparable(wanted, got) || numel(wanted) == 0 || wanted.dtype == DType::kBool) return std::nullopt;
  const Array a = to_doubles(wanted), b = to_doubles(got);
  const double offset = doubles(b)[0] - doubles(a)[0];
  const bool constant =
      std::ranges::equal(doubles(a), doubles(b), [&](double x, double y) { return y - x == offset; });
  return constant && offset != 0 ? std::optional(offset) : std::nullopt;
}

double deviation_in_any_order(const Array& wanted, const Array& got) {
  return comparable(wanted, got) ? deviation(sorted(wanted), sorted(got)) : INFINITY;
}

std::optional<Rearrangement> find_rearrangement(const Array& wanted, const Array& got, double allowed) {
  if (!comparable(wanted, got)) return std::nullopt;
  const Shape shape = squeezed(wanted.shape);
  for (const auto& order : dimension_orders(shape.size())) {
    Shape stored;
    for (const size_t dim : order) stored.push_back(shape[dim]);
    if (deviation(permuted(reshaped(wanted, shape), order), got) <= allowed)
      return Rearrangement{shape, order};
    if (deviation(permuted(reshaped(wanted, stored), order), got) <= allowed)
      return Rearrangement{stored, order, true};
  }
  return std::nullopt;
}

}  // namespace layerdiff
