// The port of train.py: `train START [STEPS] [--adam]`. With --adam it makes a common mistake, and takes Adam
// with weight decay for AdamW.
#include <torch/nn/functional/loss.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/serialize.h>

#include <fstream>
#include <iostream>

namespace nn = torch::nn;

namespace {

constexpr int64_t kBatch = 16;

struct Net : nn::Module {
  nn::Conv2d conv1 = register_module("conv1", nn::Conv2d(nn::Conv2dOptions(1, 8, 3).padding(1)));
  nn::BatchNorm2d norm = register_module("norm", nn::BatchNorm2d(8));
  nn::Conv2d conv2 = register_module("conv2", nn::Conv2d(nn::Conv2dOptions(8, 8, 3).padding(1)));
  nn::Linear head = register_module("head", nn::Linear(8 * 4 * 4, 4));

  torch::Tensor forward(torch::Tensor x) {
    x = torch::max_pool2d(norm(conv1(x)).relu(), 2);
    x = torch::max_pool2d(conv2(x).relu(), 2);
    return head(x.flatten(1));
  }
};

std::unique_ptr<torch::optim::Optimizer> optimiser_for(const Net& net, bool is_mistaken) {
  using namespace torch::optim;
  if (is_mistaken) return std::make_unique<Adam>(net.parameters(), AdamOptions(3e-3).weight_decay(0.05));
  return std::make_unique<AdamW>(net.parameters(), AdamWOptions(3e-3).weight_decay(0.05));
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv, argv + argc);
  std::ifstream file(argc > 1 ? words[1] : "", std::ios::binary);
  if (!file)
    throw std::runtime_error("usage: train START [STEPS] [--adam], where train.py has written START");
  const auto start = torch::pickle_load({std::istreambuf_iterator<char>(file), {}}).toGenericDict();
  const torch::Tensor pictures = start.at("pictures").toTensor(), labels = start.at("labels").toTensor();

  Net net;
  for (const auto& parameter : net.named_parameters())
    parameter.value().data().copy_(start.at(parameter.key()).toTensor());
  const auto optimiser = optimiser_for(net, words.back() == "--adam");
  const int64_t steps = argc > 2 && words[2] != "--adam" ? std::stoll(words[2]) : 200;
  for (int64_t step = 0; step < steps; ++step) {
    const int64_t first = step * kBatch % pictures.size(0);
    optimiser->zero_grad();
    const torch::Tensor loss = nn::functional::cross_entropy(net.forward(pictures.narrow(0, first, kBatch)),
                                                             labels.narrow(0, first, kBatch));
    loss.backward();
    optimiser->step();
    if (step % 50 == 0) std::cout << "step " << step << ": loss " << loss.item<float>() << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
