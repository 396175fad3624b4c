#pragma once

#include <cmath>
#include <stdexcept>

#include "analyzer/tensor/metrics.h"

namespace layerdiff {

// A few of ATen's operators in float64, so that regions are replayed without LibTorch.
class SmallEngine final : public Engine {
 public:
  Names names_run;

  std::vector<Array> run(std::string_view name, std::string_view,
                         std::span<const Argument> arguments) override {
    names_run.emplace_back(name);
    const Array& x = arguments[0].array;
    const auto sigmoid = [](double value) { return 1 / (1 + std::exp(-value)); };
    if (name == "aten::linear") return {linear(x, arguments[1].array)};
    if (name == "aten::argmax") return {argmax(x)};
    if (name == "aten::sigmoid") return {mapped(x, sigmoid)};
    if (name == "aten::silu") return {mapped(x, [&](double value) { return value * sigmoid(value); })};
    if (name == "aten::leaky_relu")
      return {mapped(x, [&](double value) { return value > 0 ? value : value * arguments[1].real; })};
    if (name == "aten::mul") return {broadcast(x, arguments[1], std::multiplies<>())};
    if (name == "aten::add") return {broadcast(x, arguments[1], std::plus<>())};
    throw std::runtime_error("this engine does not have it");
  }

  std::vector<Array> pull_back(std::string_view, std::string_view, std::span<const Argument>,
                               std::span<const Array>) override {
    throw std::runtime_error("this engine has no autograd");
  }

  Tally tally(const Array& reference, const Array& candidate, double) override {
    return measure(reference, candidate).tally;
  }

 private:
  static Array linear(const Array& x, const Array& weight) {
    const int64_t features = weight.shape[0], inputs = weight.shape[1];
    Array y = make_zeros(DType::kFloat64, {numel(x) / inputs, features});
    for (int64_t at = 0; at < numel(y); ++at) {
      for (int64_t i = 0; i < inputs; ++i)
        doubles(y)[at] +=
            doubles(x)[at / features * inputs + i] * doubles(weight)[at % features * inputs + i];
    }
    return y;
  }

  static Array argmax(const Array& x) {
    Array index = make_array(DType::kInt64, {});
    *reinterpret_cast<int64_t*>(index.data.get()) = std::ranges::max_element(doubles(x)) - doubles(x).begin();
    return index;
  }

  static Array broadcast(const Array& x, const Argument& other, const auto& combine) {
    Array y = make_array(DType::kFloat64, x.shape);
    for (int64_t at = 0; at < numel(y); ++at) {
      const bool is_tensor = other.kind == ValueKind::kTensor;
      doubles(y)[at] =
          combine(doubles(x)[at], is_tensor ? doubles(other.array)[at % numel(other.array)] : other.real);
    }
    return y;
  }
};

}  // namespace layerdiff
