// Classifies a picture with ONNX Runtime's C++ API. It knows nothing of layerdiff.
//
//   infer MODEL.onnx IMAGE.ppm [--mistake]
//
// --mistake takes the channels as blue, green and red.
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <iostream>
#include <span>

constexpr int64_t kSide = 224;

std::vector<float> read_image(const char* path, bool is_reversed) {
  std::ifstream file(path, std::ios::binary);
  std::string magic;
  int64_t width = 0, height = 0, largest = 0;
  file >> magic >> width >> height >> largest;
  std::vector<char> pixels(kSide * kSide * 3);
  if (magic != "P6" || width != kSide || height != kSide ||
      !file.ignore(1).read(pixels.data(), std::ssize(pixels)))
    throw std::runtime_error(std::string(path) + " is not a binary PPM image of 224 by 224");
  constexpr std::array kMean{0.485F, 0.456F, 0.406F}, kDeviation{0.229F, 0.224F, 0.225F};
  std::vector<float> image;
  for (size_t channel = 0; channel < 3; ++channel) {
    for (size_t at = is_reversed ? 2 - channel : channel; at < pixels.size(); at += 3)
      image.push_back((static_cast<float>(static_cast<uint8_t>(pixels[at])) / 255 - kMean[channel]) /
                      kDeviation[channel]);
  }
  return image;
}

int main(int argc, char** argv) try {
  if (argc < 3) throw std::runtime_error("usage: infer MODEL.onnx IMAGE.ppm [--mistake]");
  const Ort::Env environment;
  Ort::Session session(environment, argv[1], Ort::SessionOptions());
  std::vector<float> image = read_image(argv[2], argc > 3 && argv[3] == std::string_view("--mistake"));
  constexpr std::array<int64_t, 4> kShape{1, 3, kSide, kSide};
  const auto input =
      Ort::Value::CreateTensor(Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault),
                               image.data(), image.size(), kShape.data(), kShape.size());
  const char *input_name = "image", *output_name = "logits";
  const auto outputs = session.Run(Ort::RunOptions(), &input_name, &input, 1, &output_name, 1);
  const std::span logits(outputs[0].GetTensorData<float>(),
                         outputs[0].GetTensorTypeAndShapeInfo().GetElementCount());
  const auto best = std::ranges::max_element(logits);
  std::cout << "class " << best - logits.begin() << ", logit " << *best << "\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
