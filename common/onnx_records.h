// What a trace of ONNX Runtime holds beside the model's nodes. docs/format.md specifies it.
#pragma once

#include <string_view>

namespace layerdiff::onnx {

constexpr const char* kRuntimeProperty = "onnxruntime";  // its release

constexpr std::string_view kWholeModel = "onnxruntime::Run";
constexpr std::string_view kHostOutput = "onnxruntime::HostOutput";
constexpr std::string_view kAtLevel = "onnxruntime::AtLevel";
constexpr std::string_view kFailure = "onnxruntime::Failure";

}  // namespace layerdiff::onnx
