#include "model.h"

#include <torch/script.h>

#include <list>
#include <map>
#include <stdexcept>

#include "networks.h"
#include "tensor_file.h"

namespace port {
namespace {

std::shared_ptr<Network> make_network(const std::string& name, const Site& root) {
  const std::map<std::string, std::shared_ptr<Network> (*)(const Site&)> factories = {
      {"resnet18", make_resnet18},     {"resnet50", make_resnet50},       {"vit", make_vit},
      {"distilbert", make_distilbert}, {"whisper", make_whisper_encoder}, {"recurrent", make_recurrent}};
  const auto found = factories.find(name);
  if (found == factories.end()) throw std::runtime_error("there is no torch::nn port of " + name);
  return found->second(root);
}

torch::Tensor find_weight(const std::list<TensorFile>& files, const std::string& name) {
  for (const TensorFile& file : files) {
    if (!file.contains(name)) continue;
    const StoredTensor& stored = file.at(name);
    return torch::from_blob(stored.bytes.data(), stored.shape,
                            stored.dtype == "I64" ? torch::kLong : torch::kFloat);
  }
  throw std::runtime_error("no weight file holds " + name);
}

void load_weights(Network& network, const std::vector<std::string>& paths, const Site& root) {
  std::list<TensorFile> newest_first;
  for (const std::string& path : paths) newest_first.emplace_front(path);
  auto state = network.named_parameters();
  state.update(network.named_buffers());
  for (auto& item : state) {
    if (!(root / item.key()).has("not-loaded")) item.value().copy_(find_weight(newest_first, item.key()));
  }
}

// Tracing fixes the device on which a model makes its own tensors.
void retarget(torch::jit::Block& block, torch::Device device) {
  for (torch::jit::Node* node : block.nodes()) {
    if (node->kind() == c10::prim::Constant && node->output()->type() == c10::DeviceObjType::get())
      node->s_(c10::attr::value, device.str());
    for (torch::jit::Block* inner : node->blocks()) retarget(*inner, device);
  }
}

Model on_device(torch::Device device, const Model& model) {
  if (device.is_cpu()) return model;
  return [=](std::vector<torch::Tensor> inputs) {
    for (torch::Tensor& input : inputs) input = input.to(device);
    return model(inputs).cpu();
  };
}

}  // namespace

Model load_archive(const std::string& path, torch::Device device, torch::Dtype dtype, const Site& root) {
  auto module = torch::jit::load(path, device);
  for (const auto& part : module.modules()) {
    for (const auto& method : part.get_methods()) retarget(*method.graph()->block(), device);
  }
  if (!root.has("no-eval")) module.eval();
  if (dtype != torch::kFloat) {
    // Module::to would also convert integer buffers, such as BERT's position ids.
    for (const auto& parameter : module.parameters()) parameter.set_data(parameter.to(dtype));
    for (const auto& buffer : module.buffers()) {
      if (buffer.is_floating_point()) buffer.set_data(buffer.to(dtype));
    }
  }
  return on_device(device, [module](const std::vector<torch::Tensor>& inputs) mutable {
    const auto output = module.forward({inputs.begin(), inputs.end()});
    return output.isTuple() ? output.toTupleRef().elements()[0].toTensor() : output.toTensor();
  });
}

Model load_network(const std::string& name, const std::vector<std::string>& weight_files,
                   torch::Device device, torch::Dtype dtype, const Site& root) {
  const auto network = make_network(name, root);
  load_weights(*network, weight_files, root);
  if (!root.has("no-eval")) network->eval();
  if (dtype != torch::kFloat) network->to(dtype);
  if (!device.is_cpu()) network->to(device);
  return on_device(device,
                   [network](const std::vector<torch::Tensor>& inputs) { return network->forward(inputs); });
}

}  // namespace port
