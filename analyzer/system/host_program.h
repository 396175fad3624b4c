// What can be told of a program before it runs: which LibTorch it will load, and whether the hook can enter.
#pragma once

#include "analyzer/system/libtorch.h"

namespace layerdiff {

struct HostProgram {
  fs::path path;
  std::optional<LibTorch> libtorch;
  std::string relation;  // to LibTorch, as in "is linked to LibTorch"
  std::string
      obstacle;  // why it cannot be recorded, and the way out; empty if nothing is known to be in the way
  bool links_onnx_runtime = false, links_ggml = false;
};

// Takes an executable, a shared library, a Python interpreter or a script. Throws Error if there is none.
HostProgram inspect_program(const fs::path& path);

// A name that a user typed for a program that is not to be run: a file here, or else a command.
fs::path named_program(const std::string& name);

// Empty, and quick, for anything but a binary that is linked to LibTorch.
std::optional<LibTorch> linked_libtorch(const fs::path& path);

}  // namespace layerdiff
