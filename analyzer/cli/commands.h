#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace layerdiff {

constexpr int kExitUnusable = 2;

// Each returns the exit status, or throws Error.

struct RunCommand {
  std::filesystem::path trace;
  std::vector<std::string> command;
  std::vector<std::string> modules;
  std::vector<std::string> runs;
  std::string max_size;
  std::string libtorch;
  bool force = false;

  int operator()() const;
};

struct HookPathCommand {
  std::string binary;
  std::string libtorch;

  int operator()() const;
};

struct ShowCommand {
  std::filesystem::path trace;
  std::optional<std::string> name;
  std::optional<int64_t> run;
  bool operators = false;
  bool json = false;

  int operator()() const;
};

std::filesystem::path shim_path();

}  // namespace layerdiff
