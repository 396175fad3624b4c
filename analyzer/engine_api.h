// The boundary between the analyzer and its LibTorch-bound part. No std::string crosses it.
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "recorder/geometry.h"
#include "recorder/value_kind.h"

namespace layerdiff {

// A tensor's values in logical order, in host memory. Copies share them.
struct Array {
  DType dtype = DType::kFloat64;
  Shape shape;
  std::shared_ptr<std::byte> data;
};

struct Argument {
  ValueKind kind = ValueKind::kNone;
  int64_t integer = 0;
  double real = 0;
  double imaginary = 0;
  std::vector<char> text;
  Array array;
  std::vector<Argument> items;
  bool is_tracked = false;  // its gradient is wanted
};

// Sums over the pairs of elements that are finite on both sides.
struct Sums {
  double difference_squared = 0;
  double reference_squared = 0;
  double candidate_squared = 0;
  double product = 0;
  double max_difference = 0;
  double max_reference = 0;
  int64_t worst = 0;  // the first position with the largest difference
};

struct Tally {
  Sums all;
  Sums unmasked;  // without the pairs that are both below an attention mask's threshold
  int64_t reference_nan = 0;
  int64_t reference_inf = 0;
  int64_t candidate_nan = 0;
  int64_t candidate_inf = 0;
  int64_t non_finite_mismatches = 0;  // -inf against a masked value is none
  int64_t first_mismatch = 0;
};

// Failures throw std::runtime_error.
class Engine {
 public:
  // Runs an operator with every floating-point dtype turned into float64. Returns the tensors among its
  // results, then those of its written arguments that it does not return, and last a norm's new statistics.
  virtual std::vector<Array> run(std::string_view name, std::string_view overload,
                                 std::span<const Argument> arguments) = 0;
  // The gradient of each tracked argument, from those of the results. One with no data is zero.
  virtual std::vector<Array> pull_back(std::string_view name, std::string_view overload,
                                       std::span<const Argument> arguments,
                                       std::span<const Array> gradients) = 0;
  // Both are real floats of at least 16 bits, in one dimension of equal length.
  virtual Tally tally(const Array& reference, const Array& candidate, double masked_below) = 0;

 protected:
  ~Engine() = default;
};

using OpenEngine = Engine* (*)(const char* device);
constexpr const char* kOpenEngineSymbol = "layerdiff_open_engine";

}  // namespace layerdiff
