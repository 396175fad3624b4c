// An ONNX file in a candidate's place.
#pragma once

#include "analyzer/system/words.h"

namespace layerdiff {

bool is_onnx_file(const fs::path& path);

// Runs it on the inputs of the reference's calls, in a process of its own, and records that into `trace`.
// Returns the inputs that the reference had no tensor for, and that got their usual values. Throws Error.
Names record_onnx_file(const fs::path& reference, const fs::path& model, const fs::path& trace);

}  // namespace layerdiff
