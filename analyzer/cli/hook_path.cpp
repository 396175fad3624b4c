#include <cstdio>

#include "analyzer/cli/commands.h"
#include "analyzer/system/host_program.h"
#include "analyzer/system/terminal.h"

namespace layerdiff {
namespace {

struct HookPathCommand : Command {
  std::string binary;
  std::string libtorch;
  std::string headers;

  Usage usage() override {
    return {"hook-path",
            "Print the library for LD_PRELOAD, and build its backend if need be",
            {{"binary", &binary, "The program whose LibTorch needs a backend"},
             {"--libtorch", &libtorch, "That LibTorch, if the program loads it later", "DIR"},
             {"--headers", &headers, kHeadersHelp, "DIR"}},
            "Example:\n  LD_PRELOAD=$(layerdiff hook-path ./infer) LAYERDIFF_OUT=port ./infer"};
  }

  int operator()() const override {
    const fs::path include = named_headers(headers);
    std::optional<LibTorch> found;
    std::string obstacle;
    bool needs_backend = true;
    if (!libtorch.empty()) {
      found = LibTorch::at(libtorch);
    } else if (binary.empty()) {
      found = default_libtorch();
    } else {
      const HostProgram host = inspect_program(named_program(binary));
      found = host.libtorch;
      obstacle = host.obstacle;
      needs_backend = !host.links_onnx_runtime && !host.links_ggml;
    }
    if (!obstacle.empty()) tell(obstacle);
    if (found) {
      ensure_backend(*found, include);
    } else if (obstacle.empty() && needs_backend) {
      tell((binary.empty() ? std::string("found no LibTorch")
                           : binary + " is not linked to a LibTorch that can be found") +
           ", so no backend was built; name one with --libtorch DIR, or use `layerdiff run`");
    }
    std::puts(shim_path().c_str());
    return 0;
  }
};

}  // namespace

fs::path shim_path() { return home_directory().parent_path() / "liblayerdiff.so"; }

std::unique_ptr<Command> hook_path_command() { return std::make_unique<HookPathCommand>(); }

}  // namespace layerdiff
