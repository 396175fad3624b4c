// Small programs in memory, with the records that the hook would have written for them.
#pragma once

#include <gtest/gtest.h>

#include <random>

#include "analyzer/compare/comparison.h"
#include "tests/unit/small_engine.h"

namespace layerdiff {

constexpr int64_t kWidth = 8;

inline Array seeded(unsigned seed, const Shape& shape = {kWidth, kWidth}) {
  std::mt19937 random(seed);
  Array array = make_array(DType::kFloat64, shape);
  std::ranges::generate(doubles(array), [&] { return std::normal_distribution<float>(0, 0.5)(random); });
  return array;
}

inline Array times(const Array& array, double factor) {
  return mapped(array, [=](double value) { return value * factor; });
}

// Each operator is computed in float64 and stored as float32. An empty module name means the model itself.
class Model {
 public:
  using Forward = std::function<Tensor(Model&, Tensor)>;

  Model() { trace.modules.push_back({0, "", "Model"}); }

  // One run on each input.
  Model(const Forward& forward, const std::vector<Array>& inputs = {seeded(0, {4, kWidth})}) : Model() {
    for (const Array& values : inputs) {
      const Tensor input = stored(values);
      const Scope scope{.run = ++run_, .module = kRoot, .call = static_cast<uint64_t>(run_ + 1)};
      trace.events.emplace_back(Enter{scope, "forward", {{"x", input}}});
      const Tensor output = forward(*this, input);
      trace.events.emplace_back(Leave{scope.call, Outcome::kReturned, {{"", output}}});
    }
  }

  Tensor linear(const std::string& module, const Tensor& x, const Array& weight) {
    return apply(module, "aten::linear", {{"input", of(x)}, {"weight", of(parameter(module, weight))}});
  }
  Tensor leaky_relu(const std::string& module, const Tensor& x, double slope = 0.1) {
    return apply(module, "aten::leaky_relu", {{"self", of(x)}, {"negative_slope", of(slope)}});
  }
  Tensor unary(const std::string& module, const std::string& name, const Tensor& x) {
    return apply(module, name, {{"self", of(x)}});
  }
  Tensor binary(const std::string& module, const std::string& name, const Tensor& x, const auto& other) {
    return apply(module, name, {{"self", of(x)}, {"other", of(other)}});
  }

  // The next operator is recorded with these values, whatever its arguments say.
  void give(const Array& result) { given_ = result; }

  Tensor parameter(const std::string& module, const Array& values) {
    const auto [known, is_new] = parameters_.try_emplace(module);
    if (is_new)
      trace.events.emplace_back(
          Parameter{module_id(module), "weight", false, known->second = stored(values)});
    return known->second;
  }

  // A tensor that no operator made and no module declares.
  Tensor stored(const Array& values) {
    Array narrow = values;
    if (is_inexact(values.dtype)) {
      narrow = make_array(DType::kFloat32, values.shape);
      std::ranges::copy(doubles(values), reinterpret_cast<float*>(narrow.data.get()));
    }
    const Bytes bytes = bytes_of(narrow);
    const auto id = static_cast<SnapshotId>(trace.snapshots.size());
    trace.snapshots.push_back(
        {{.storage = id, .bytes = bytes.size(), .device = "cpu"}, {{0, content_hash(bytes)}}});
    trace.contents[content_hash(bytes)].assign(bytes.begin(), bytes.end());
    return {id, Geometry::contiguous(narrow.dtype, narrow.shape)};
  }

  Array values(const Tensor& tensor) const { return read_widened(TensorStore(trace), tensor); }

  ProcessTrace trace;

 private:
  static constexpr ModuleId kRoot = 1;

  static Value of(const Tensor& tensor) { return {.kind = ValueKind::kTensor, .tensor = tensor}; }
  static Value of(double number) { return {.kind = ValueKind::kFloat, .real = number}; }

  ModuleId module_id(const std::string& name) {
    const auto found =
        std::ranges::find(trace.modules.begin() + kRoot, trace.modules.end(), name, &Module::name);
    const auto id = static_cast<ModuleId>(found - trace.modules.begin());
    if (found == trace.modules.end()) trace.modules.push_back({kRoot, name, "Layer"});
    return id;
  }

  Tensor apply(const std::string& module, const std::string& name,
               const std::vector<std::pair<std::string, Value>>& arguments) {
    Operator op{static_cast<SchemaId>(trace.schemas.size()), {.run = run_, .module = module_id(module)}};
    Schema& schema = trace.schemas.emplace_back(name);
    std::vector<Argument> given;
    for (const auto& [argument, value] : arguments) {
      schema.arguments.push_back({argument, true, false});
      op.arguments.push_back(value);
      given.push_back({.kind = value.kind, .real = value.real});
      if (value.kind == ValueKind::kTensor) given.back().array = values(value.tensor);
    }
    const Tensor result = stored(given_ ? *given_ : SmallEngine().run(name, "", given)[0]);
    given_.reset();
    op.results = {of(result)};
    op.written = {result};
    trace.events.emplace_back(std::move(op));
    return result;
  }

  int64_t run_ = kNoRun;
  std::map<std::string, Tensor> parameters_;
  std::optional<Array> given_;
};

// Three layers, with an activation after each of the first two.
struct Perceptron {
  std::string prefix;
  std::array<double, 2> slopes{0.1, 0.1};
  std::array<double, 3> scales{1, 1, 1};  // of the weights

  Tensor operator()(Model& model, Tensor x) const {
    for (unsigned layer = 0; layer < scales.size(); ++layer) {
      x = model.linear(prefix + "fc" + std::to_string(layer), x, times(seeded(layer + 1), scales[layer]));
      if (layer < slopes.size())
        x = model.leaky_relu(prefix + "act" + std::to_string(layer), x, slopes[layer]);
    }
    return x;
  }
};

inline Tensor with_silu(Model& model, const Tensor& x) {
  return model.linear("out", model.unary("act", "aten::silu", model.linear("in", x, seeded(1))), seeded(2));
}

inline Tensor with_silu_written_out(Model& model, const Tensor& x) {
  const Tensor hidden = model.linear("in", x, seeded(1));
  return model.linear("out", model.binary("", "aten::mul", hidden, model.unary("", "aten::sigmoid", hidden)),
                      seeded(2));
}

// Two programs, taken as far as their links.
struct Aligned {
  Aligned(const Model& reference_model, const Model& candidate_model)
      : reference(reference_model.trace), candidate(candidate_model.trace) {}

  // The reference's module that computed a link's tensor, or "<input>".
  std::string module_of(const Link& link) const {
    const StepId origin = reference.origin(link.reference);
    return origin == kNone ? kInputModule : reference.module_name(reference.steps[origin].module());
  }

  const Program reference, candidate;
  Pair pair{reference, candidate};
  WeightPairs weights{pair};
  const RunPairing runs = pair_runs(pair, weights);
  const Alignment alignment = align(pair, weights, runs.first);
};

}  // namespace layerdiff
