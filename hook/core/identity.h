// Which recording, and which rank of it, this process belongs to.
#pragma once

#include <filesystem>
#include <string>

namespace layerdiff {

// The rank that torchrun or mpirun gave the process; empty if neither started it.
std::string launcher_rank();

// Under `layerdiff run` or LD_PRELOAD.
std::filesystem::path preloaded_trace();
std::string preloaded_recording_id();

// For layerdiff.record(). It is new each time, but the ranks of one launch agree on it.
std::string block_recording_id(const std::string& trace);

}  // namespace layerdiff
