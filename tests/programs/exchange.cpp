// Programs that exchange tensors with Python through files.
#include <filesystem>
#include <fstream>
#include <iostream>

#include "scenario.h"

namespace exchange {

namespace nn = torch::nn;
using Tensors = std::map<std::string, torch::Tensor>;

// A dict from Python's torch.save.
Tensors load_tensors(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  const c10::IValue dict = torch::pickle_load({std::istreambuf_iterator<char>(file), {}});
  Tensors tensors;
  for (const auto& entry : dict.toGenericDict())
    tensors[entry.key().toStringRef()] = entry.value().toTensor();
  return tensors;
}

struct Unit : nn::Module {
  Unit(int inputs, int outputs, double eps)
      : conv(register_module("c", nn::Conv2d(nn::Conv2dOptions(inputs, outputs, 3).padding(1)))),
        norm(register_module("n", nn::BatchNorm2d(nn::BatchNorm2dOptions(outputs).eps(eps)))) {}

  torch::Tensor forward(const torch::Tensor& x) { return norm(conv(x)); }

  nn::Conv2d conv;
  nn::BatchNorm2d norm;
};

// tests/gluon_models.py has the original, whose blocks have other names.
struct GluonPort : nn::Module {
  explicit GluonPort(std::string planted) : fault(std::move(planted)) {
    for (int i = 0; i < 3; ++i) {
      const double eps = fault == "eps" && i == 2 ? 1e-3 : 1e-5;
      units.push_back(
          register_module("unit" + std::to_string(i), std::make_shared<Unit>(i == 0 ? 3 : 8, 8, eps)));
    }
    classifier = register_module("classifier", nn::Linear(8 * 4 * 4, 10));
  }

  torch::Tensor forward(torch::Tensor x) {
    x = torch::relu(units[0]->forward(x));
    x = fault == "pool" ? torch::avg_pool2d(x, 3, 2, 1) : torch::max_pool2d(x, 3, 2, 1);
    x = torch::leaky_relu(x + units[1]->forward(x), fault == "slope" ? 0.01 : 0.1);
    x = torch::leaky_relu(fault == "shortcut" ? units[2]->forward(x) : x + units[2]->forward(x), 0.1);
    x = torch::avg_pool2d(x, 2);
    return classifier((fault == "flatten" ? x.permute({0, 2, 3, 1}) : x).flatten(1));
  }

  std::string fault;
  std::vector<std::shared_ptr<Unit>> units;
  nn::Linear classifier = nullptr;
};

torch::Tensor without_modules(const Tensors& weights, torch::Tensor x, const std::string& fault) {
  const auto unit = [&](int i, const torch::Tensor& input) {
    const auto weight = [&](const char* name) { return weights.at("unit" + std::to_string(i) + name); };
    return torch::batch_norm(torch::conv2d(input, weight(".c.weight"), weight(".c.bias"), 1, 1),
                             weight(".n.weight"), weight(".n.bias"), weight(".n.running_mean"),
                             weight(".n.running_var"), false, 0.1, fault == "eps" && i == 2 ? 1e-3 : 1e-5,
                             false);
  };
  x = torch::max_pool2d(unit(0, x).relu_(), 3, 2, 1);
  for (const int i : {1, 2}) x = torch::leaky_relu(unit(i, x).add_(x), 0.1);
  return torch::avg_pool2d(x, 2).flatten(1).matmul(weights.at("classifier.weight").t()) +
         weights.at("classifier.bias");
}

}  // namespace exchange

// Writes each tensor in each of the ways that C++ programs do.
void run_dump(const Arguments& arguments) {
  const std::filesystem::path out = arguments.get("out");
  for (const char* form : {"saved", "printed", "streamed"}) std::filesystem::create_directories(out / form);
  std::vector<torch::Tensor> all;
  for (const auto& [name, tensor] : exchange::load_tensors(arguments.get("tensors"))) {
    all.push_back(tensor);
    if (arguments.has("save")) torch::save(tensor, (out / "saved" / (name + ".pt")).string());
    if (arguments.has("print"))
      std::ofstream(out / "printed" / (name + ".txt")) << arguments.get("print") << tensor << '\n';
    if (!arguments.has("stream")) continue;
    std::ofstream stream(out / "streamed" / (name + ".txt"));
    const torch::Tensor values = tensor.to(torch::kFloat).contiguous();
    for (int64_t i = 0; i < values.numel(); ++i) stream << values.const_data_ptr<float>()[i] << '\n';
  }
  if (!arguments.has("save")) return;
  torch::save(all, (out / "vector.pt").string());
  torch::save(std::make_shared<exchange::Unit>(2, 3, 1e-5), (out / "module.pt").string());
}

void run_gluon_port(const Arguments& arguments) {
  const exchange::Tensors weights = exchange::load_tensors(arguments.get("weights"));
  const std::string fault = arguments.get("fault");
  if (arguments.has("plain"))
    return print_exactly(exchange::without_modules(weights, weights.at("input"), fault));
  const auto model = std::make_shared<exchange::GluonPort>(fault);
  for (const auto& members : {model->named_parameters(), model->named_buffers()}) {
    for (const auto& member : members) {
      const bool is_forgotten = fault == "unloaded" && member.key() == "unit1.n.running_var";
      if (weights.contains(member.key()) && !is_forgotten) member.value().copy_(weights.at(member.key()));
    }
  }
  model->train(fault == "training");
  print_exactly(model->forward(weights.at("input")));
}
