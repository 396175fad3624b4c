#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "scenario.h"

namespace nn = torch::nn;

struct SwishImpl : nn::Module {
  [[gnu::noinline]] torch::Tensor forward(const torch::Tensor& x) { return x * torch::sigmoid(x); }
};
TORCH_MODULE(Swish);

struct ResidualImpl : nn::Module {
  explicit ResidualImpl(double eps)
      : norm(register_module("norm", nn::BatchNorm2d(nn::BatchNorm2dOptions(16).eps(eps)))) {}

  [[gnu::noinline]] torch::Tensor forward(const torch::Tensor& x) {
    return torch::relu(x + act(norm(conv(x))));
  }

  nn::Conv2d conv = register_module("conv", nn::Conv2d(nn::Conv2dOptions(16, 16, 3).padding(1)));
  nn::BatchNorm2d norm;
  Swish act = register_module("act", Swish());
};
TORCH_MODULE(Residual);

// The port of `Network` in tests/networks.py.
struct Network : nn::Module {
  explicit Network(double second_eps) {
    blocks->push_back(Residual(1e-5));
    blocks->push_back(Residual(second_eps));
  }

  [[gnu::noinline]] torch::Tensor forward(torch::Tensor x) {
    x = stem->forward(x);
    for (const auto& block : *blocks) x = block->as<Residual>()->forward(x);
    x = head(mix(torch::tanh(mix(x.mean({2, 3})))));
    return ends_in_softmax ? x.softmax(1) : x;
  }

  bool ends_in_softmax = false;
  nn::Sequential stem =
      register_module("stem", nn::Sequential(nn::Conv2d(3, 16, 3), nn::BatchNorm2d(16), nn::ReLU()));
  nn::ModuleList blocks = register_module("blocks", nn::ModuleList());
  nn::Linear mix = register_module("mix", nn::Linear(16, 16));
  nn::Linear head = register_module("head", nn::Linear(nn::LinearOptions(16, 5).bias(false)));
};

namespace {

// Work on a side stream is not ordered against the default one. A CPU has no streams.
std::optional<c10::Stream> side_stream(const Arguments& arguments) {
  const torch::Device device = arguments.device();
  if (!arguments.has("side-stream") || device.is_cpu()) return std::nullopt;
  const c10::impl::VirtualGuardImpl streams(device.type());
  streams.getStream(streams.getDevice()).synchronize();
  return streams.getStreamFromGlobalPool(streams.getDevice());
}

void call_repeatedly(const Arguments& arguments, const std::function<c10::IValue(torch::Tensor)>& model) {
  const c10::OptionalStreamGuard stream(side_stream(arguments));
  for (int call = 0; call < std::stoi(arguments.get("calls", "1")); ++call) {
    print_exactly(model(ramp({2, 3, 40, 40}, arguments.has("same-input") ? 0 : call).to(arguments.device())));
  }
}

}  // namespace

void run_network(const Arguments& arguments) {
  if (!arguments.has("weights")) {
    // On the stack, and never loaded, moved or put in eval mode: no call tells of this model.
    Network untouched(1e-5);
    return call_repeatedly(arguments, [&](torch::Tensor x) { return untouched.forward(std::move(x)); });
  }
  auto network = std::make_shared<Network>(std::stod(arguments.get("eps", "1e-5")));
  torch::load(network, arguments.get("weights"));
  network->to(arguments.device());
  network->ends_in_softmax = arguments.has("softmax");
  if (!arguments.has("train")) network->eval();
  call_repeatedly(arguments, [&](torch::Tensor x) { return network->forward(std::move(x)); });
}

void run_script(const Arguments& arguments) {
  torch::jit::Module model = torch::jit::load(arguments.get("model"), arguments.device());
  call_repeatedly(arguments, [&](const torch::Tensor& x) {
    return model.run_method(arguments.get("method", "forward"), x);
  });
}

// cuDNN lays a recurrent layer's weights out so of itself.
void run_flat_weights(const Arguments& arguments) {
  nn::ModuleDict model;
  const nn::LSTM lstm(3, 2);
  model->update({{"lstm", lstm.ptr()}});
  model->to(arguments.device());
  const torch::Tensor flat = ramp({64}, 0).to(arguments.device());
  for (int64_t offset = 0; const torch::Tensor& weight : lstm->parameters()) {
    weight.set_data(flat.narrow(0, offset, weight.numel()).view_as(weight));
    offset += weight.numel();
  }
  print_exactly(std::get<0>(lstm.ptr()->forward(ramp({5, 1, 3}, 0).to(arguments.device()))));
}

void run_shared_layers(const Arguments&) {
  nn::Sequential encoder(nn::Linear(4, 4), nn::Tanh());
  nn::Sequential copy(std::dynamic_pointer_cast<nn::SequentialImpl>(encoder->clone()));
  nn::Sequential decoder(nn::LinearImpl(4, 2), nn::SigmoidImpl());
  print_exactly(decoder->forward(nn::ReLU()(copy->forward(encoder->forward(ramp({1, 4}, 0))))));
}

void run_short_lived_models(const Arguments&) {
  for (int round = 0; round < 30; ++round) {
    nn::Sequential model;
    model->push_back("first" + std::to_string(round), nn::Linear(4, 4));
    model->push_back("norm" + std::to_string(round), nn::BatchNorm1d(4));
    print_exactly(model->forward(ramp({3, 4}, round)));
  }
}
