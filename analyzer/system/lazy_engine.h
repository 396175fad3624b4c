#pragma once

#include <string>

#include "analyzer/engine_api.h"

namespace layerdiff {

// Loads LibTorch only when a comparison turns out to need it.
class LazyEngine {
 public:
  // Throws Error if a device other than "cpu" cannot be used.
  LazyEngine(std::string device, std::vector<std::string> preferred_keys);

  // Null if there is none; failure() then says why.
  Engine* get();
  // Null when metrics are the analyzer's own to compute.
  Engine* for_metrics() { return device_ == "cpu" ? nullptr : get(); }
  const std::string& failure() const { return failure_; }

 private:
  std::string device_;
  std::vector<std::string> preferred_keys_;
  Engine* engine_ = nullptr;
  std::string failure_;
};

}  // namespace layerdiff
