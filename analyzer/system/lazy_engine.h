#pragma once

#include <thread>

#include "analyzer/engine_api.h"
#include "analyzer/system/words.h"

namespace layerdiff {

// Loads LibTorch only when a comparison turns out to need it.
class LazyEngine {
 public:
  // Throws Error if a device other than "cpu" cannot be used.
  LazyEngine(std::string device, Names preferred_keys);
  explicit LazyEngine(Engine* ready) : engine_(ready) {}

  // Null if there is none; failure() then says why.
  Engine* get();
  // Starts to load it on another thread, since that takes one core for some tenths of a second.
  void prepare();
  // Null when metrics are the analyzer's own to compute.
  Engine* for_metrics() { return device_ == "cpu" ? nullptr : get(); }
  const std::string& failure() const { return failure_; }

 private:
  void open();

  std::string device_ = "cpu";
  Names preferred_keys_;
  Engine* engine_ = nullptr;
  std::string failure_;
  std::jthread loader_;
};

}  // namespace layerdiff
