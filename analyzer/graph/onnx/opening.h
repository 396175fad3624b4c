#pragma once

#include "recorder/reader.h"

namespace layerdiff::onnx {

// A setting that is on while float32 stands in for the model's float16.
constexpr const char* kStandsForHalves = "onnx.float16";

bool is_runtimes(const ProcessTrace& trace);

void open_nodes(ProcessTrace& trace);

// Whether the node that the step belongs to states its result's scale.
bool states_scale(const ProcessTrace& trace, size_t event);

}  // namespace layerdiff::onnx
