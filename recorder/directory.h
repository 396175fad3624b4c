// The layout of a trace directory.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace layerdiff {

std::filesystem::path events_path(const std::filesystem::path& process);
std::filesystem::path chunk_path(const std::filesystem::path& process, uint32_t chunk);

bool holds_trace(const std::filesystem::path& trace);

// Removes the files of a trace and leaves anything else in the directory.
void remove_trace(const std::filesystem::path& trace);

// Whether the recording may write there. With `force`, the trace of any other recording is removed.
bool make_way_for(const std::string& recording, const std::filesystem::path& trace, bool force);

std::string new_recording_id();

// Makes a sub-trace for this process. Only processes of one `recording` may share a directory.
std::filesystem::path create_process_directory(const std::filesystem::path& trace,
                                               const std::string& recording);

// Throws Error, with the cause, unless `trace` is a trace that this release reads.
std::vector<std::filesystem::path> process_directories(const std::filesystem::path& trace);

}  // namespace layerdiff
