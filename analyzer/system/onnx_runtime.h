// The ONNX Runtime that the user has. layerdiff brings none.
#pragma once

#include "analyzer/system/words.h"
#include "common/onnx_runtime.h"

namespace layerdiff {

// Loads it, with every session that it runs recorded into `trace`. Throws Error, with what to install.
ort::Api recording_onnx_runtime(const fs::path& trace);

}  // namespace layerdiff
