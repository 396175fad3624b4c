// An inference program that makes the mistakes its job file lists. It prints one line of hex floats per call.
#include <ATen/autocast_mode.h>
#include <torch/torch.h>

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "../../standin/open_device.h"
#include "faults.h"
#include "model.h"
#include "pipeline.h"
#include "tensor_file.h"
#include "wrong_kernel.h"

namespace port {
namespace {

using nlohmann::json;

std::vector<Fault> parse_faults(const json& list) {
  std::vector<Fault> faults;
  for (const json& fault : list) {
    faults.push_back({fault.at("kind").get<std::string>(), fault.at("where").get<std::string>(),
                      fault.at("value").get<double>()});
  }
  return faults;
}

torch::Dtype parse_dtype(const std::string& name) {
  if (name == "float32") return torch::kFloat;
  if (name == "float64") return torch::kDouble;
  if (name == "float16") return torch::kHalf;
  if (name == "bfloat16") return torch::kBFloat16;
  throw std::runtime_error("unknown dtype " + name);
}

void choose_kernels(const json& kernels) {
  // ATen reads this once, when it first picks a kernel.
  if (!kernels.at("vectorised").get<bool>()) setenv("ATEN_CPU_CAPABILITY", "default", 1);
  torch::set_num_threads(kernels.at("threads").get<int>());
  at::globalContext().setUserEnabledMkldnn(kernels.at("onednn").get<bool>());
  at::globalContext().setSDPUseFlash(kernels.at("flash_attention").get<bool>());
}

void run(const json& job) {
  const json& kernels = job.at("kernels");
  choose_kernels(kernels);
  const torch::Device device = open_device(job.at("device").get<std::string>());
  torch::manual_seed(0);
  const torch::NoGradGuard no_grad;
  auto faults = parse_faults(job.at("faults"));
  const Site root(faults);
  const auto wrong_kernels = install_wrong_kernels(root);

  const auto dtype = parse_dtype(kernels.at("dtype").get<std::string>());
  const TensorFile samples(job.at("inputs").get<std::string>());
  const Pipeline pipeline{
      .task = job.at("task").get<std::string>(),
      .model = job.contains("archive")
                   ? load_archive(job.at("archive").get<std::string>(), device, dtype, root)
                   : load_network(job.at("model").get<std::string>(),
                                  job.at("weights").get<std::vector<std::string>>(), device, dtype, root),
      .samples = &samples,
      .mean = job.at("mean").get<std::vector<float>>(),
      .deviation = job.at("deviation").get<std::vector<float>>(),
      .dtype = dtype,
      .channels_last = kernels.at("channels_last").get<bool>(),
      .before = root / "<input>",
      .after = root / "<output>"};
  if (root.has("autocast")) at::autocast::set_autocast_enabled(device.type(), true);

  for (int call = 0; call < job.at("warm_up_calls").get<int>(); ++call) pipeline.run("spare");
  for (int call = 0; call < job.at("calls").get<int>(); ++call) {
    for (const float value : pipeline.run(std::to_string(call))) std::cout << std::hexfloat << value << ' ';
    std::cout << '\n';
  }
  require_planted(faults);
}

}  // namespace
}  // namespace port

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: suite_port JOB.json\n";
    return 2;
  }
  try {
    std::ifstream file(argv[1]);
    if (!file) throw std::runtime_error(std::string("cannot open ") + argv[1]);
    port::run(nlohmann::json::parse(file));
  } catch (const std::exception& error) {
    std::cerr << "suite_port: " << error.what() << '\n';
    return 1;
  }
  return 0;
}
