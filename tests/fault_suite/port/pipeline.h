#pragma once

#include <torch/torch.h>

#include <string>
#include <vector>

#include "faults.h"
#include "model.h"
#include "tensor_file.h"

namespace port {

// The code before and after the model: the port of pipeline.py.
struct Pipeline {
  // Returns the scores or features of the named sample, as the caller of a library would receive them.
  std::vector<float> run(const std::string& sample) const;

  std::string task;
  Model model;
  const TensorFile* samples;
  std::vector<float> mean;
  std::vector<float> deviation;
  torch::Dtype dtype;
  bool channels_last;
  Site before;
  Site after;
};

}  // namespace port
