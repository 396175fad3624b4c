// ResNet-18 ported to torch::nn. It knows nothing of layerdiff.
//
//   infer WEIGHTS IMAGE.ppm [--mistake]
//
// --mistake passes one batch norm its momentum where eps belongs.
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>
#include <torch/serialize.h>
#include <torch/utils.h>

#include <fstream>
#include <iostream>

namespace nn = torch::nn;

nn::Conv2d convolution(int64_t in, int64_t out, int64_t kernel, int64_t stride) {
  return nn::Conv2d(nn::Conv2dOptions(in, out, kernel).stride(stride).padding(kernel / 2).bias(false));
}

struct Block : nn::Module {
  Block(int64_t in, int64_t out, int64_t stride, double first_eps)
      : conv1(register_module("conv1", convolution(in, out, 3, stride))),
        bn1(register_module("bn1", nn::BatchNorm2d(nn::BatchNorm2dOptions(out).eps(first_eps)))),
        conv2(register_module("conv2", convolution(out, out, 3, 1))),
        bn2(register_module("bn2", nn::BatchNorm2d(out))) {
    if (stride == 1) return;
    downsample =
        register_module("downsample", nn::Sequential(convolution(in, out, 1, stride), nn::BatchNorm2d(out)));
  }

  torch::Tensor forward(const torch::Tensor& x) {
    torch::Tensor y = torch::relu(bn1(conv1(x)));
    y = bn2(conv2(y));
    return torch::relu(y + (downsample ? downsample->forward(x) : x));
  }

  nn::Conv2d conv1;
  nn::BatchNorm2d bn1;
  nn::Conv2d conv2;
  nn::BatchNorm2d bn2;
  nn::Sequential downsample{nullptr};
};

struct ResNet : nn::Module {
  explicit ResNet(bool mistake) {
    for (int64_t stage = 1, in = 64; stage <= 4; ++stage) {
      const int64_t out = 32 << stage;
      const double eps = mistake && stage == 2 ? 0.1 : 1e-5;
      const nn::Sequential blocks(std::make_shared<Block>(in, out, stage == 1 ? 1 : 2, eps),
                                  std::make_shared<Block>(out, out, 1, 1e-5));
      stages.emplace_back(register_module("layer" + std::to_string(stage), blocks));
      in = out;
    }
  }

  torch::Tensor forward(torch::Tensor x) {
    x = torch::max_pool2d(torch::relu(bn1(conv1(x))), 3, 2, 1);
    for (nn::Sequential& stage : stages) x = stage->forward(x);
    return fc(torch::adaptive_avg_pool2d(x, {1, 1}).flatten(1));
  }

  nn::Conv2d conv1 = register_module("conv1", convolution(3, 64, 7, 2));
  nn::BatchNorm2d bn1 = register_module("bn1", nn::BatchNorm2d(64));
  nn::Linear fc = register_module("fc", nn::Linear(512, 1000));
  std::vector<nn::Sequential> stages;
};

torch::Tensor read_image(const char* path) {
  std::ifstream file(path, std::ios::binary);
  std::string magic;
  int64_t width = 0, height = 0, largest = 0;
  file >> magic >> width >> height >> largest;
  std::vector<char> pixels(width * height * 3);
  if (magic != "P6" || !file.ignore(1).read(pixels.data(), std::ssize(pixels))) {
    throw std::runtime_error(std::string(path) + " is not a binary PPM image");
  }
  const torch::Tensor mean = torch::tensor({0.485, 0.456, 0.406}).view({3, 1, 1});
  const torch::Tensor deviation = torch::tensor({0.229, 0.224, 0.225}).view({3, 1, 1});
  const torch::Tensor image =
      torch::from_blob(pixels.data(), {height, width, 3}, torch::kUInt8).permute({2, 0, 1});
  return ((image.to(torch::kFloat) / 255 - mean) / deviation).unsqueeze(0);
}

int main(int argc, char** argv) try {
  if (argc < 3) throw std::runtime_error("usage: infer WEIGHTS IMAGE.ppm [--mistake]");
  const torch::NoGradGuard no_grad;
  auto model = std::make_shared<ResNet>(argc > 3 && argv[3] == std::string_view("--mistake"));
  torch::load(model, argv[1]);
  model->eval();
  const auto [probability, label] = model->forward(read_image(argv[2])).softmax(1).max(1);
  std::cout << "class " << label.item<int64_t>() << ", probability " << probability.item<float>() << "\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
