#include "checkpoint.h"

#include <ATen/ops/from_blob.h>

#include <fstream>
#include <nlohmann/json.hpp>

namespace ports {

Checkpoint::Checkpoint(const std::string& directory) : file_(directory + "/model.safetensors") {
  const auto config = nlohmann::json::parse(std::ifstream(directory + "/config.json")).flatten();
  for (const auto& [path, value] : config.items()) {
    if (value.is_number()) settings_[path] = value.get<double>();
  }
}

at::Tensor Checkpoint::tensor(const std::string& name) const {
  static const std::map<std::string, at::ScalarType> kTypes{{"F32", at::kFloat}, {"BF16", at::kBFloat16}};
  const port::StoredTensor& stored = file_.at(name);
  return at::from_blob(stored.bytes.data(), stored.shape, kTypes.at(stored.dtype))
      .to(at::kFloat, /*non_blocking=*/false, /*copy=*/true);
}

}  // namespace ports
