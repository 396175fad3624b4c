#include "classifiers.h"

#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#include <torch/csrc/jit/codegen/fuser/interface.h>
#include <torch/csrc/jit/passes/onednn_graph_fuser.h>
#include <torch/csrc/jit/serialization/import.h>

namespace torch::jit::tensorexpr {
bool& getTEMustUseLLVMOnCPU();  // its header is very large
}

namespace ports {

Classifier load_classifier(const std::string& form, const std::string& path) {
  if (form == "aoti") {
    const auto package = std::make_shared<torch::inductor::AOTIModelPackageLoader>(path);
    return [package](const at::Tensor& batch) { return package->run({batch}).front(); };
  }
  torch::jit::Module module = torch::jit::load(path);
  if (form == "optimised") {
    module = torch::jit::optimize_for_inference(module);
  } else if (form == "nnc") {
    torch::jit::overrideCanFuseOnCPU(true);
    torch::jit::tensorexpr::getTEMustUseLLVMOnCPU() = false;  // PyPI's builds have no LLVM
  } else if (form == "onednn") {
    torch::jit::RegisterLlgaFuseGraph::setEnabled(true);
  } else if (form != "script") {
    throw std::runtime_error("unknown form " + form);
  }
  return [module](const at::Tensor& batch) mutable { return module.forward({batch}).toTensor(); };
}

}  // namespace ports
