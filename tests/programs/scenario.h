// Small LibTorch programs for the tests to record. They know nothing of layerdiff.
#pragma once

#include <torch/script.h>
#include <torch/torch.h>

#include <map>
#include <string>

#include "../standin/open_device.h"

// The command line after the scenario's name, as key=value words.
class Arguments {
 public:
  Arguments(int count, char** words);
  bool has(const std::string& key) const { return values_.contains(key); }
  std::string get(const std::string& key, const std::string& otherwise = "") const;
  torch::Device device() const { return open_device(get("device", "cpu")); }

 private:
  std::map<std::string, std::string> values_;
};

// Prints every tensor's bits, so that two runs can be compared exactly.
void print_exactly(const c10::IValue& value);

// The tests' Python references compute the same values.
torch::Tensor ramp(at::IntArrayRef shape, double phase);

void run_network(const Arguments& arguments);
void run_script(const Arguments& arguments);
void run_flat_weights(const Arguments& arguments);
void run_shared_layers(const Arguments& arguments);
void run_short_lived_models(const Arguments& arguments);
void run_cache(const Arguments& arguments);
void run_camera(const Arguments& arguments);
void run_copy_out(const Arguments& arguments);
void run_threads(const Arguments& arguments);
void run_rough_host(const Arguments& arguments);
void run_forks(const Arguments& arguments);
void run_ending(const Arguments& arguments);
void run_daemon(const Arguments& arguments);
void run_huge_tensor(const Arguments& arguments);
void run_training(const Arguments& arguments);
void run_training_port(const Arguments& arguments);
void run_tiny_operators(const Arguments& arguments);
void run_dump(const Arguments& arguments);
void run_gluon_port(const Arguments& arguments);
