// What the recorder needs of ONNX Runtime, be it through the C API or through Python.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "recorder/geometry.h"
#include "recorder/hash.h"

namespace layerdiff::onnx {

using Names = std::vector<std::string>;

// A value in the runtime's memory.
struct LiveValue {
  std::string name;
  std::string unreadable;  // what it is, unless it is a tensor of numbers in main memory
  DType dtype = DType::kFloat32;
  Shape shape;
  const std::byte* data = nullptr;
  std::shared_ptr<void> owner;

  Bytes bytes() const { return {data, static_cast<size_t>(numel(shape)) * info(dtype).size}; }
};
using LiveValues = std::vector<LiveValue>;

// The values of GraphOptimizationLevel.
enum class Level : uint8_t { kDisabled, kBasic, kExtended };

// The twin lives as long as the host's session. The spare one serves a purpose, and goes.
enum class Role : uint8_t { kTwin, kSpare };

// Where a session that saves its graph puts the weights.
constexpr const char* kWeightsFile = "weights";

struct SessionRequest {
  Role role = Role::kSpare;
  std::filesystem::path model;  // empty for the host's
  std::optional<Level> level;   // empty for the host's
  std::filesystem::path save_to;

  // For AddSessionConfigEntry.
  std::vector<std::pair<const char*, const char*>> settings() const {
    if (save_to.empty()) return {};
    return {{"session.optimized_model_external_initializers_file_name", kWeightsFile}};
  }
};

// Opens sessions with the options of one of the host's. They log nothing and write no file of the host's.
class Sessions {
 public:
  virtual ~Sessions() = default;
  // Throws Error.
  virtual void open(const SessionRequest& request) = 0;
  virtual void close_spare() = 0;
};

// Runs a session on the inputs of one of the host's calls. The values last until it is next called. Throws
// Error with the runtime's message.
using Runner = std::function<LiveValues(Role, const Names& outputs)>;

}  // namespace layerdiff::onnx
