// What a trace of ggml holds beside its nodes. docs/format.md specifies it.
#pragma once

#include <cstdint>
#include <string_view>

namespace layerdiff::ggml {

constexpr const char* kRuntimeProperty = "ggml";    // its release
constexpr std::string_view kKeyProperty = "gguf.";  // and then a key of the model's file
constexpr std::string_view kArchitectureKey = "general.architecture";

constexpr std::string_view kNamespace = "ggml::";
constexpr std::string_view kLeaf = "ggml::Leaf";

enum class Role : uint8_t { kWeight, kInput, kState };

}  // namespace layerdiff::ggml
