#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/environment.h"

namespace layerdiff {

struct Finished {
  bool succeeded = false;
  std::string output;  // both streams
};

// Runs a helper program, with no shell and without the hook. Empty if there is no such program.
std::optional<Finished> run_helper(const std::vector<std::string>& command);

bool is_executable(const std::filesystem::path& path);

// Searches PATH as exec does.
std::filesystem::path find_program(const std::string& program);

// For exec. Points into `words`.
std::vector<char*> to_argv(const std::vector<std::string>& words);

}  // namespace layerdiff
