#include <cmath>
#include <numbers>

#include "analyzer/graph/ggml/table.h"

namespace layerdiff::ggml {
namespace {

enum Parameter : uint8_t {
  kChannels = 1,
  kMode,
  kTrainedLength = 4,
  kBase,
  kScale,
  kBlending,  // YaRN's, as are the last two
  kGain,
  kFastTurns,
  kSlowTurns,
};
constexpr int64_t kNeighbours = 0, kHalves = 2;  // the modes that have one position for each token

// In float32 and in transformers' order, so that equal settings give equal bits.
std::vector<double> frequencies_of(const Node& node) {
  const int64_t channels = node.integer(kChannels);
  const std::vector<double> divisors = node.has(2) ? node.numbers(2) : std::vector<double>(channels / 2, 1);
  require(std::ssize(divisors) >= channels / 2);
  const auto pair_that_turns = [&](size_t turns) {
    return static_cast<double>(channels) / 2 *
           std::log(static_cast<double>(node.integer(kTrainedLength)) /
                    (2 * std::numbers::pi * node.real(turns))) /
           std::log(node.real(kBase));
  };
  const double first = std::fmax(0, std::floor(pair_that_turns(kFastTurns))),
               last = std::fmin(static_cast<double>(channels - 1), std::ceil(pair_that_turns(kSlowTurns)));
  std::vector<double> frequencies;
  for (int64_t pair = 0; pair < channels / 2; ++pair) {
    const double way =
        std::clamp((static_cast<double>(pair) - first) / std::fmax(1e-3, last - first), 0.0, 1.0);
    const double kept = node.real(kBlending) == 0 ? 0 : node.real(kBlending) * (1 - way);
    const float own = 1 / std::pow(static_cast<float>(node.real(kBase)),
                                   static_cast<float>(2 * pair) / static_cast<float>(channels));
    frequencies.push_back(static_cast<float>(own / divisors[pair] * (kept + (1 - kept) * node.real(kScale))));
  }
  return frequencies;
}

// Each layer of a graph has the same.
std::pair<Value, Value> tables_for(Node& node, const std::vector<double>& positions) {
  const std::vector<double> frequencies = frequencies_of(node);
  const double gain =
      node.real(kGain) * (node.real(kBlending) == 0 ? 1 : 1 - 0.1 * std::log(node.real(kScale)));
  std::vector<double> key = frequencies;
  key.push_back(gain);
  require(std::ranges::all_of(key, [](double number) { return std::isfinite(number); }));
  Rewriting& all = node.rewriting;
  if (const auto known = all.rotary_tables.find({node.recorded(1), key}); known != all.rotary_tables.end())
    return known->second;

  const Shape shape{std::ssize(positions), std::ssize(frequencies)};
  const auto [shared, is_new] = all.constants.try_emplace(frequencies);
  if (is_new) shared->second = node.constant(frequencies, {shape[1]}, DType::kFloat32).tensor;
  const Value angles = node.binary("mul", node.constant(positions, {shape[0], 1}, DType::kFloat32),
                                   {"", tensor_value(shared->second)});
  const auto table = [&](bool of_sines) {
    Value result = node.alike(of_sines ? "sin" : "cos", {{"self", angles}});
    if (gain != 1) result = node.binary("mul", result, {"", gain});
    const Array values = make_array(DType::kFloat32, shape);
    auto* entry = reinterpret_cast<float*>(values.data.get());
    for (const double position : positions) {
      for (const double frequency : frequencies)
        *entry++ = static_cast<float>(
            gain * (of_sines ? std::sin(position * frequency) : std::cos(position * frequency)));
    }
    all.put_values(result.tensor.snapshot, values);
    return node.reshape(result, {shape[0], 1, shape[1]});
  };
  const Value cosines = table(false);
  return all.rotary_tables[{node.recorded(1), key}] = {cosines, table(true)};
}

}  // namespace

// Its input is by token, head and channel.
Value rotary(Node& node) {
  const Value input = trimmed_to(node.whole(0), 3);
  const int64_t mode = node.integer(kMode), half = node.integer(kChannels) / 2, width = size_of(input, -1);
  require((mode == kNeighbours || mode == kHalves) && half > 0 && 2 * half <= width && node.is_given(1));
  const std::vector<double> positions = node.numbers(1);
  require(std::ssize(positions) == size_of(input, -3));
  const auto [cosines, sines] = tables_for(node, positions);
  node.begin();
  // It gets each angle from the one before, in float32.
  node.kernel.slack =
      4 * kFloat32Epsilon * std::max(-std::ranges::min(positions), std::ranges::max(positions));

  const int64_t step = mode == kNeighbours ? 2 : 1;
  const Value first = slice(input, -1, 0, half, step),
              second = slice(input, -1, mode == kNeighbours ? 1 : half, half, step);
  const auto turned = [&](const char* op, const Value& own, const Value& other, const Value& cos,
                          const Value& sin) {
    const Value kept = node.binary("mul", own, {"", cos});
    return node.binary(op, kept, {"", node.binary("mul", other, {"", sin})});
  };
  std::vector<Value> parts{turned("sub", first, second, cosines, sines),
                           turned("add", second, first, cosines, sines)};
  if (mode == kNeighbours) {
    Shape pairs = shape_of(first);
    pairs.push_back(2);
    parts = {node.reshape(node.call("stack", {{"tensors", parts}, {"dim", -1}}, {DType::kFloat32, pairs}),
                          with_size(shape_of(input), -1, 2 * half))};
  }
  if (width > 2 * half) parts.push_back(slice(input, -1, 2 * half, width - 2 * half));
  return parts.size() == 1 ? parts[0] : node.join(parts, -1);
}

}  // namespace layerdiff::ggml
