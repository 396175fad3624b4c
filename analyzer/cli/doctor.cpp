#include <fmt/format.h>

#include "analyzer/cli/commands.h"
#include "analyzer/system/host_program.h"
#include "analyzer/system/terminal.h"
#include "common/installation.h"
#include "common/onnx_runtime.h"

namespace layerdiff {
namespace {

constexpr const char* kCannotRecord = "It will not be recorded until that is put right.";

void print_row(std::string_view subject, const std::string& text) {
  fmt::print("{:<11}{}\n", subject, printable(text));
}

// Prints what `check` returns, or the error that it throws.
bool passes(std::string_view subject, const auto& check) {
  try {
    print_row(subject, check());
    return true;
  } catch (const std::exception& error) {
    print_row(subject, std::string("PROBLEM: ") + error.what());
    return false;
  }
}

int conclude(int status, std::string_view conclusion) {
  fmt::print("\n{}\n", conclusion);
  return status;
}

int examine(const LibTorch& libtorch, const fs::path& headers) {
  print_row("LibTorch", libtorch.library);
  passes("build", [&] {
    return fmt::format("{}, {} string ABI", to_string(libtorch.release()),
                       libtorch.uses_cxx11_abi() ? "C++11" : "pre-C++11");
  });
  const auto is_built = [&](std::string_view subject, std::string_view library) {
    std::optional<fs::path> built;
    passes(subject, [&] {
      built = find_built(home_directory(), libtorch.key, library);
      return built ? built->string() : "not built yet";
    });
    return built.has_value();
  };
  const bool has_backend = is_built("backend", kBackendLibrary);
  const bool has_engine = is_built("replay", kReplayLibrary);
  if (has_backend && has_engine) return conclude(0, "It can be recorded and compared.");

  const bool has_headers = passes("headers", [&] { return usable_headers(libtorch, headers).string(); });
  const bool has_compiler = passes("compiler", usable_compiler);
  const bool has_cache = passes("cache", [] { return usable_cache().string(); });
  if (has_headers && has_compiler && has_cache) {
    return conclude(0, "It can be recorded and compared. What is missing is built on first use, once.");
  }
  return conclude(
      1, has_backend ? "It can be recorded, but `compare` cannot replay with this LibTorch." : kCannotRecord);
}

struct DoctorCommand : Command {
  std::string binary;
  std::string libtorch;
  std::string headers;

  Usage usage() override {
    return {
        "doctor",
        "Say whether a program can be recorded, and why. It is not run, and nothing is built",
        {{"binary", &binary, "A binary, a plugin, a Python interpreter or a script (python3)"},
         {"--libtorch", &libtorch, "Its LibTorch, if it loads that later or has no headers for it", "DIR"},
         {"--headers", &headers, kHeadersHelp, "DIR"}},
        "Exits 0 if the program can be recorded and compared, and 1 if not or if that is unknown.\n\n"
        "Example:\n  layerdiff doctor ./infer"};
  }

  int operator()() const override {
    const auto named = libtorch.empty() ? std::nullopt : std::optional(LibTorch::at(libtorch));
    const fs::path include = named_headers(headers);
    const auto host = binary.empty() ? std::nullopt : std::optional(inspect_program(named_program(binary)));
    print_row("layerdiff", LAYERDIFF_VERSION ", with its hook at " + shim_path().string());
    if (!host) {
      if (const auto found = named ? named : default_libtorch()) return examine(*found, include);
      return conclude(1, "python3 has no torch. Name a program, or a LibTorch with --libtorch DIR.");
    }
    print_row("program", host->path.string() + " " + host->relation);
    const std::string obstacle = host->obstacle.empty() && named && host->libtorch
                                     ? copy_mismatch(*named, *host->libtorch)
                                     : host->obstacle;
    if (!obstacle.empty()) {
      print_row("hook", "PROBLEM: " + obstacle);
      return conclude(1, kCannotRecord);
    }
    if (const auto found = named ? named : host->libtorch) return examine(*found, include);
    if (host->links_onnx_runtime || host->links_ggml) {
      return host->links_ggml || fs::exists(home_directory() / ort::kRecorderLibrary)
                 ? conclude(0,
                            "It can be recorded. `layerdiff doctor` alone checks the PyTorch that `compare` "
                            "replays with.")
                 : conclude(1, "It will not be recorded, since this layerdiff was built without protobuf.");
    }
    return conclude(
        1,
        "Whether it can be recorded is unknown. If it loads LibTorch later or starts a program that does,\n"
        "`layerdiff run` finds LibTorch then, unless it is opened with RTLD_DEEPBIND. To check that "
        "LibTorch\n"
        "now, name the plugin or the inner program, or pass --libtorch DIR.");
  }
};

}  // namespace

std::unique_ptr<Command> doctor_command() { return std::make_unique<DoctorCommand>(); }

}  // namespace layerdiff
