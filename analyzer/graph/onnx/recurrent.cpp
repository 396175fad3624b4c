// LSTM, GRU and RNN. ONNX has one layer in a node, and its gates in another order than PyTorch.
#include "analyzer/graph/onnx/meanings.h"

namespace layerdiff::onnx {
namespace {

// Some rows of one direction's part of a weight, as a constant of its own.
Value in_torch_order(Node& node, size_t input, int64_t direction, const Shape& gates, int64_t first_gate,
                     int64_t width) {
  const Tensor& recorded = node.recorded(input);
  const Shape& whole = recorded.geometry.shape;
  const int64_t count = std::ssize(gates);
  require((node.is_known(input) || !node.producer(input)) && whole.size() >= 2 && direction < whole[0] &&
          whole[1] >= (first_gate + count) * width);
  const auto key =
      std::tuple(recorded, Scaling(), std::to_string(direction) + " " + std::to_string(first_gate));
  if (const auto known = node.rewriting.derived.find(key); known != node.rewriting.derived.end())
    return tensor_value(known->second);
  const Array all = narrowed(node.values(input), dtype_of(node.in(input))).value_or(Array());
  require(all.data != nullptr);
  const Array part =
      make_array(all.dtype, with_size(Shape(whole.begin() + 1, whole.end()), 0, count * width));
  const size_t gate_bytes = bytes_of(part).size() / count, direction_bytes = bytes_of(all).size() / whole[0];
  for (int64_t gate = 0; gate < count; ++gate) {
    std::ranges::copy(bytes_of(all).subspan(
                          direction * direction_bytes + (first_gate + gates[gate]) * gate_bytes, gate_bytes),
                      part.data.get() + gate * gate_bytes);
  }
  return tensor_value(node.rewriting.derived[key] = node.rewriting.add_constant(part));
}

// A GRU that resets its state before the product, as ONNX's does by default and PyTorch's never.
Value reset_first(Node& node, const Value& input, Value state, std::span<const Value> weights,
                  bool runs_backwards) {
  const int64_t width = size_of(state, 1), length = size_of(input, 0);
  const auto product = [&](const Value& of, size_t matrix, int64_t first, int64_t count) {
    const auto rows = [&](size_t index) {
      return index < weights.size() ? slice(weights[index], 0, first * width, count * width) : Value();
    };
    return node.call("linear", {{"input", of}, {"weight", rows(matrix)}, {"bias", rows(matrix + 2)}},
                     with_size(shape_of(of), -1, count * width));
  };
  const Value from_input = product(input, 0, 0, 3);
  std::vector<Value> states(length);
  for (int64_t done = 0; done < length; ++done) {
    const int64_t time = runs_backwards ? length - 1 - done : done;
    const Value own = select(from_input, 0, time);
    const Value gates = node.alike(
        "sigmoid",
        {{"self", node.binary("add", slice(own, 1, 0, 2 * width), {"", product(state, 1, 0, 2)})}});
    const Value kept = product(node.binary("mul", state, {"", slice(gates, 1, 0, width)}), 1, 2, 1);
    const Value fresh =
        node.alike("tanh", {{"self", node.binary("add", slice(own, 1, 2 * width, width), {"", kept})}});
    states[time] = state = node.alike(
        "lerp.Tensor", {{"self", fresh}, {"end", state}, {"weight", slice(gates, 1, width, width)}});
  }
  return node.call("stack", {{"tensors", states}, {"dim", 0}}, Shape{length, size_of(state, 0), width});
}

std::string spelling_of(Node& node, int64_t directions) {
  const bool is_lstm = node.type() == "LSTM", is_gru = node.type() == "GRU";
  std::string activations;
  if (const Value* given = node.attribute("activations")) {
    for (const Value& item : std::span(given->items).first(given->items.size() / directions))
      activations += item.text;
    require(std::equal(given->items.begin(), given->items.begin() + std::ssize(given->items) / directions,
                       given->items.end() - std::ssize(given->items) / directions));
  }
  if (!is_lstm && !is_gru && activations == "Relu") return "rnn_relu.input";
  require(activations.empty() || activations == (is_lstm  ? "SigmoidTanhTanh"
                                                 : is_gru ? "SigmoidTanh"
                                                          : "Tanh"));
  return is_lstm ? "lstm.input" : is_gru ? "gru.input" : "rnn_tanh.input";
}

}  // namespace

Value recurrent(Node& node) {
  const bool is_lstm = node.type() == "LSTM", is_gru = node.type() == "GRU";
  const std::string direction = node.text("direction", "forward");
  const int64_t directions = direction == "bidirectional" ? 2 : 1, width = node.integer("hidden_size");
  const Value input = node.in(0);
  require(rank_of(input) == 3 && width > 0 && width <= INT32_MAX && direction != "reverse" &&
          !node.flag("layout") && !node.flag("input_forget"));
  const int64_t length = size_of(input, 0), batch = size_of(input, 1);
  if (node.has(4)) require(node.integers(4) == Shape(batch, length));

  const Shape gates = is_lstm ? Shape{0, 2, 3, 1} : is_gru ? Shape{1, 0, 2} : Shape{0};
  std::vector<Value> weights;
  for (int64_t index = 0; index < directions; ++index) {
    for (const size_t matrix : {1, 2})
      weights.push_back(in_torch_order(node, matrix, index, gates, 0, width));
    for (int64_t half = 0; half < 2 && node.has(3); ++half)
      weights.push_back(in_torch_order(node, 3, index, gates, half * std::ssize(gates), width));
  }
  const Geometry state{dtype_of(input), {directions, batch, width}};
  const auto first_state = [&](size_t index) {
    return node.has(index) ? node.in(index)
                           : node.call("zeros", {{"size", state.shape}, {"dtype", state.dtype}}, state);
  };
  const std::string spelling = spelling_of(node, directions);
  if (is_gru && !node.flag("linear_before_reset")) {
    require(length > 0 && node.wants(0));
    const Value start = first_state(5);
    std::vector<Value> all, last;
    for (int64_t index = 0, count = std::ssize(weights) / directions; index < directions; ++index) {
      const Value states = reset_first(node, input, select(start, 0, index),
                                       std::span(weights).subspan(index * count, count), index == 1);
      all.push_back(node.reshape(states, {length, 1, batch, width}));
      last.push_back(slice(states, 0, index == 1 ? 0 : length - 1, 1));
    }
    node.returns(1, node.join(last, 0));
    return node.join(all, 1);
  }
  std::vector<Geometry> shapes(is_lstm ? 3 : 2, state);
  shapes[0].shape = {length, batch, directions * width};
  const auto results = node.call_for(
      spelling,
      {{"input", input},
       is_lstm ? Given("hx", std::vector{first_state(5), first_state(6)}) : Given("hx", first_state(5)),
       {"params", weights},
       {"has_biases", node.has(3)},
       {"num_layers", 1},
       {"dropout", 0.0},
       {"train", false},
       {"bidirectional", directions == 2},
       {"batch_first", false}},
      shapes);
  for (size_t output = 1; output < results.size(); ++output) node.returns(output, results[output]);
  return transpose(node.reshape(results[0], {length, batch, directions, width}), 1, 2);
}

}  // namespace layerdiff::onnx
