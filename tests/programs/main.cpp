#include <iostream>

#include "scenario.h"

Arguments::Arguments(int count, char** words) {
  for (int i = 0; i < count; ++i) {
    const std::string word = words[i];
    const size_t equals = word.find('=');
    values_[word.substr(0, equals)] = equals == std::string::npos ? "" : word.substr(equals + 1);
  }
}

std::string Arguments::get(const std::string& key, const std::string& otherwise) const {
  return has(key) ? values_.at(key) : otherwise;
}

void print_exactly(const c10::IValue& value) {
  if (value.isTensor()) {
    const torch::Tensor tensor = value.toTensor().cpu().contiguous();
    std::cout << tensor.sizes() << ' '
              << std::hash<std::string_view>()(
                     {static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()})
              << '\n';
  } else if (value.isTuple()) {
    for (const c10::IValue& item : value.toTupleRef().elements()) print_exactly(item);
  } else if (value.isList()) {
    for (const c10::IValue& item : value.toListRef()) print_exactly(item);
  } else if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) print_exactly(entry.value());
  }
}

torch::Tensor ramp(at::IntArrayRef shape, double phase) {
  return (torch::arange(c10::multiply_integers(shape), torch::kDouble) * 0.37 + phase)
      .sin()
      .to(torch::kFloat)
      .view(shape);
}

int main(int argc, char** argv) try {
  const std::map<std::string, void (*)(const Arguments&)> scenarios{{"network", run_network},
                                                                    {"script", run_script},
                                                                    {"flat-weights", run_flat_weights},
                                                                    {"shared-layers", run_shared_layers},
                                                                    {"short-lived", run_short_lived_models},
                                                                    {"cache", run_cache},
                                                                    {"camera", run_camera},
                                                                    {"copy-out", run_copy_out},
                                                                    {"threads", run_threads},
                                                                    {"rough-host", run_rough_host},
                                                                    {"forks", run_forks},
                                                                    {"ending", run_ending},
                                                                    {"daemon", run_daemon},
                                                                    {"huge-tensor", run_huge_tensor},
                                                                    {"training", run_training},
                                                                    {"training-port", run_training_port},
                                                                    {"tiny-operators", run_tiny_operators},
                                                                    {"dump", run_dump},
                                                                    {"gluon-port", run_gluon_port}};
  const Arguments arguments(argc - 2, argv + 2);
  if (arguments.has("no-onednn")) at::globalContext().setUserEnabledMkldnn(false);
  at::globalContext().setAllowTF32CuDNN(arguments.has("tf32"));
  at::globalContext().setAllowTF32CuBLAS(arguments.has("tf32"));
  const torch::NoGradGuard no_grad;
  torch::manual_seed(0);
  scenarios.at(argv[1])(arguments);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
