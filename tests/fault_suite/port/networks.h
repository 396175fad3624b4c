#pragma once

#include <torch/torch.h>

#include <memory>
#include <vector>

#include "faults.h"

namespace port {

struct Network : torch::nn::Module {
  virtual torch::Tensor forward(const std::vector<torch::Tensor>& inputs) = 0;
};

std::shared_ptr<Network> make_resnet18(const Site& root);
std::shared_ptr<Network> make_resnet50(const Site& root);
std::shared_ptr<Network> make_vit(const Site& root);
std::shared_ptr<Network> make_distilbert(const Site& root);
std::shared_ptr<Network> make_whisper_encoder(const Site& root);
std::shared_ptr<Network> make_recurrent(const Site& root);

}  // namespace port
