#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <string>

namespace ports {

using Classifier = std::function<at::Tensor(const at::Tensor&)>;

// `form` is how the exported model is run: script, optimised, nnc, onednn or aoti.
Classifier load_classifier(const std::string& form, const std::string& path);

}  // namespace ports
