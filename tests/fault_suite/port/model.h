#pragma once

#include <torch/torch.h>

#include <functional>
#include <string>
#include <vector>

#include "faults.h"

namespace port {

using Model = std::function<torch::Tensor(const std::vector<torch::Tensor>&)>;

// A model on a device takes and returns tensors on the CPU.
Model load_archive(const std::string& path, torch::Device device, torch::Dtype dtype, const Site& root);

// A tensor in a later weight file replaces its namesake in an earlier one.
Model load_network(const std::string& name, const std::vector<std::string>& weight_files,
                   torch::Device device, torch::Dtype dtype, const Site& root);

}  // namespace port
