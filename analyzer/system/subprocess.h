#pragma once

#include <functional>
#include <optional>

#include "analyzer/system/words.h"
#include "common/environment.h"

namespace layerdiff {

struct Finished {
  bool succeeded = false;
  std::string output;  // both streams
};

// Runs a helper program, with no shell and without the hook. Empty if there is no such program.
std::optional<Finished> run_helper(const Names& command);

// Runs it in a copy of this process. The output is what it returns, or the message that it throws.
Finished run_apart(const std::function<std::string()>& action);

// Found without importing it.
std::optional<fs::path> package_directory(const std::string& python, const std::string& package);

bool is_executable(const fs::path& path);

// Searches PATH as exec does.
fs::path find_program(const std::string& program);

// For exec. Points into `words`.
std::vector<char*> to_argv(const Names& words);

}  // namespace layerdiff
