#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <string>

#include "../fault_suite/port/tensor_file.h"

namespace ports {

// A directory that `save_pretrained` wrote.
class Checkpoint {
 public:
  explicit Checkpoint(const std::string& directory);

  // A float32 copy.
  at::Tensor tensor(const std::string& name) const;
  double number(const std::string& setting) const { return settings_.at("/" + setting); }
  int64_t count(const std::string& setting) const { return static_cast<int64_t>(number(setting)); }
  bool has(const std::string& setting) const { return settings_.contains("/" + setting); }

 private:
  port::TensorFile file_;
  std::map<std::string, double> settings_;
};

}  // namespace ports
