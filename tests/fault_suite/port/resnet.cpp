// timm's ResNet-18 and ResNet-50.
#include <array>

#include "layers.h"
#include "networks.h"

namespace port {
namespace resnet {

namespace nn = torch::nn;
using torch::Tensor;

nn::Conv2d make_conv(const Site& site, int64_t in, int64_t out, int64_t kernel, int64_t stride = 1) {
  return nn::Conv2d(nn::Conv2dOptions(in, out, kernel)
                        .stride(site.value("stride", stride))
                        .padding(site.value("padding", kernel / 2))
                        .bias(false));
}

nn::BatchNorm2d make_batch_norm(const Site& site, int64_t channels) {
  return nn::BatchNorm2d(nn::BatchNorm2dOptions(channels).eps(site.value("eps", 1e-5)));
}

nn::Sequential make_downsample(const Site& site, int64_t in, int64_t out, int64_t stride) {
  return nn::Sequential(make_conv(site / 0, in, out, 1, stride), make_batch_norm(site / 1, out));
}

struct BasicBlock : nn::Module {
  static constexpr int64_t kExpansion = 1;

  BasicBlock(const Site& site, int64_t in, int64_t width, int64_t stride)
      : site(site),
        conv1(register_module("conv1", make_conv(site / "conv1", in, width, 3, stride))),
        bn1(register_module("bn1", make_batch_norm(site / "bn1", width))),
        conv2(register_module("conv2", make_conv(site / "conv2", width, width, 3))),
        bn2(register_module("bn2", make_batch_norm(site / "bn2", width))) {
    if (in != width) {
      downsample = register_module("downsample", make_downsample(site / "downsample", in, width, stride));
    }
  }

  Tensor forward(const Tensor& x) {
    auto y = apply_relu(site / "act1", bn1(conv1(x)));
    y = bn2(conv2(y));
    if ((site / "bn2").has("extra-relu")) y = torch::relu(y);
    return apply_relu(site / "act2", add_residual(site, y, downsample ? downsample->forward(x) : x));
  }

  Site site;
  nn::Conv2d conv1;
  nn::BatchNorm2d bn1;
  nn::Conv2d conv2;
  nn::BatchNorm2d bn2;
  nn::Sequential downsample{nullptr};
};

struct Bottleneck : nn::Module {
  static constexpr int64_t kExpansion = 4;

  Bottleneck(const Site& site, int64_t in, int64_t width, int64_t stride)
      : site(site),
        conv1(register_module("conv1", make_conv(site / "conv1", in, width, 1))),
        bn1(register_module("bn1", make_batch_norm(site / "bn1", width))),
        conv2(register_module("conv2", make_conv(site / "conv2", width, width, 3, stride))),
        bn2(register_module("bn2", make_batch_norm(site / "bn2", width))),
        conv3(register_module("conv3", make_conv(site / "conv3", width, width * kExpansion, 1))),
        bn3(register_module("bn3", make_batch_norm(site / "bn3", width * kExpansion))) {
    const int64_t out = width * kExpansion;
    if (in != out) {
      downsample = register_module("downsample", make_downsample(site / "downsample", in, out, stride));
    }
  }

  Tensor forward(const Tensor& x) {
    auto y = apply_relu(site / "act1", bn1(conv1(x)));
    y = apply_relu(site / "act2", bn2(conv2(y)));
    y = bn3(conv3(y));
    return apply_relu(site / "act3", add_residual(site, y, downsample ? downsample->forward(x) : x));
  }

  Site site;
  nn::Conv2d conv1;
  nn::BatchNorm2d bn1;
  nn::Conv2d conv2;
  nn::BatchNorm2d bn2;
  nn::Conv2d conv3;
  nn::BatchNorm2d bn3;
  nn::Sequential downsample{nullptr};
};

template <typename Block>
struct ResNet : Network {
  ResNet(const Site& site, const std::array<int, 4>& depths)
      : site(site),
        conv1(register_module("conv1", make_conv(site / "conv1", 3, 64, 7, 2))),
        bn1(register_module("bn1", make_batch_norm(site / "bn1", 64))),
        maxpool(register_module("maxpool", nn::MaxPool2d(nn::MaxPool2dOptions(3).stride(2).padding(
                                               (site / "maxpool").value("padding", 1))))) {
    int64_t channels = 64;
    for (size_t stage = 0; stage < depths.size(); ++stage) {
      const std::string name = "layer" + std::to_string(stage + 1);
      const int64_t width = int64_t{64} << stage;
      nn::Sequential blocks;
      for (int index = 0; index < depths[stage]; ++index) {
        const int64_t stride = stage > 0 && index == 0 ? 2 : 1;
        blocks->push_back(std::make_shared<Block>(site / name / index, channels, width, stride));
        channels = width * Block::kExpansion;
      }
      stages.push_back(register_module(name, blocks));
    }
    fc = register_module("fc", nn::Linear(channels, 1000));
  }

  Tensor forward(const std::vector<Tensor>& inputs) override {
    auto x = apply_relu(site / "act1", bn1(conv1(inputs.at(0))));
    x = (site / "maxpool").has("average-pool") ? torch::avg_pool2d(x, 3, 2, 1) : maxpool(x);
    for (auto& stage : stages) x = stage->forward(x);
    return fc(torch::adaptive_avg_pool2d(x, {1, 1}).flatten(1));
  }

  Site site;
  nn::Conv2d conv1;
  nn::BatchNorm2d bn1;
  nn::MaxPool2d maxpool;
  std::vector<nn::Sequential> stages;
  nn::Linear fc{nullptr};
};

}  // namespace resnet

std::shared_ptr<Network> make_resnet18(const Site& root) {
  return std::make_shared<resnet::ResNet<resnet::BasicBlock>>(root, std::array{2, 2, 2, 2});
}

std::shared_ptr<Network> make_resnet50(const Site& root) {
  return std::make_shared<resnet::ResNet<resnet::Bottleneck>>(root, std::array{3, 4, 6, 3});
}

}  // namespace port
