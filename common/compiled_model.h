#pragma once

#include <string_view>

namespace layerdiff {

// The type of the module that stands for a compiled model in a trace.
constexpr std::string_view kCompiledModelType = "AOTInductor";

}  // namespace layerdiff
