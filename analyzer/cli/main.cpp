#include <malloc.h>

#include <CLI/CLI.hpp>
#include <climits>
#include <cmath>

#include "analyzer/cli/commands.h"
#include "analyzer/report/comparison.h"
#include "analyzer/system/terminal.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

const std::vector<std::string> kCauses{"input-channel-order",
                                       "input-scale",
                                       "input-layout",
                                       "input-dtype",
                                       "input-order",
                                       "input-shape",
                                       "input-values",
                                       "stale-memory",
                                       "training-mode",
                                       "weights",
                                       "argument",
                                       "operator",
                                       "layout",
                                       "precision",
                                       "non-finite",
                                       "kernel",
                                       "raw-read",
                                       "unknown"};

struct CompareCommand {
  std::string reference, candidate;
  std::string device = "cpu";
  std::vector<std::string> allowed;
  std::optional<double> atol, rtol;
  bool json = false;
  bool all_layers = false;

  int operator()() const {
    CompareOptions options{device, {allowed.begin(), allowed.end()}};
    if (atol || rtol) options.tolerance = {atol.value_or(0), rtol.value_or(0)};
    Report report;
    try {
      if (!(atol.value_or(0) >= 0 && rtol.value_or(0) >= 0))
        throw Error("--atol and --rtol must be 0 or more");
      report = compare(reference, candidate, options);
    } catch (const std::exception& error) {
      if (!json) throw;
      tell(error.what());
      report.doubts = {error.what()};
    }
    const std::string text = json ? to_json(report) : to_text(report, all_layers);
    std::fwrite(text.data(), 1, text.size(), stdout);
    return static_cast<int>(report.verdict());
  }
};

void describe(CLI::App& app, RunCommand& run) {
  app.add_option("-o,--output", run.trace, "The trace directory")->required()->type_name("DIR");
  app.add_flag("--force", run.force, "Replace a trace that is already there");
  app.add_option("--modules", run.modules,
                 "Record values only in these modules: globs, such as 'layer1.*,fc'")
      ->allow_extra_args(false);
  app.add_option("--runs", run.runs, "Record only these model calls, such as 0,3-5")->allow_extra_args(false);
  app.add_option("--max-size", run.max_size,
                 "Stop recording at this size, such as 500M (16G, or half the free space)");
  app.add_option("--libtorch", run.libtorch, "A copy of the command's LibTorch that has its headers")
      ->type_name("DIR");
  app.add_option("command", run.command, "The program and its arguments")->required();
  app.positionals_at_end();
  app.footer(
      "Examples:\n  layerdiff run -o ref -- python infer.py\n  layerdiff run -o port -- ./infer model.pt");
}

void describe(CLI::App& app, HookPathCommand& hook_path) {
  app.add_option("binary", hook_path.binary, "The program whose LibTorch needs a backend");
  app.add_option("--libtorch", hook_path.libtorch, "That LibTorch, if the program loads it later")
      ->type_name("DIR");
  app.footer("Example:\n  LD_PRELOAD=$(layerdiff hook-path ./infer) LAYERDIFF_OUT=port ./infer");
}

void describe(CLI::App& app, ShowCommand& show) {
  app.add_option("trace", show.trace, "The trace directory")->required();
  app.add_option("name", show.name, "A module, a weight, <input> or <model>");
  app.add_option("--run", show.run, "Only this model call");
  app.add_flag("--operators", show.operators, "List operators and their arguments");
  app.add_flag("--json", show.json, "Print one JSON object");
  app.footer("Examples:\n  layerdiff show ref\n  layerdiff show port layer1.0.conv1");
}

void describe(CLI::App& app, CompareCommand& compare) {
  app.add_option("reference", compare.reference, "The trace to trust")->required();
  app.add_option("candidate", compare.candidate, "The trace of the port")->required();
  app.add_flag("--json", compare.json, "Print one JSON object");
  app.add_flag("--layers", compare.all_layers, "Print the metrics of every layer");
  app.add_option("--device", compare.device, "Where to compute: cpu, cuda or cuda:N");
  app.add_option("--allow", compare.allowed, "Make this cause a warning, such as precision")
      ->check(CLI::IsMember(kCauses).description(""))
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("CAUSE");
  app.add_option("--atol", compare.atol, "Judge by a fixed absolute tolerance instead");
  app.add_option("--rtol", compare.rtol, "Judge by a fixed relative tolerance instead");
  app.footer("Exit status: 0 match, 1 diverged, 2 inconclusive or unusable.");
}

int run_command_line(int argc, char** argv) {
  CLI::App app("Finds the layer at which a LibTorch port stops agreeing with PyTorch, and why.", "layerdiff");
  app.set_version_flag("--version", "layerdiff " LAYERDIFF_VERSION);
  app.require_subcommand(1);
  int status = 0;
  const auto add = [&](const char* name, const char* description, auto& command) {
    CLI::App& subcommand = *app.add_subcommand(name, description);
    describe(subcommand, command);
    subcommand.callback([&] { status = command(); });
  };
  RunCommand run;
  CompareCommand compare;
  ShowCommand show;
  HookPathCommand hook_path;
  add("run", "Record a command", run);
  add("compare", "Name the first layer at fault, and the cause", compare);
  add("show", "List a trace, or inspect one tensor", show);
  add("hook-path", "Print the library for LD_PRELOAD, and build its backend if need be", hook_path);

  // What follows "--" is the command's own, whatever it looks like.
  char** const separator = std::find(argv, argv + argc, std::string_view("--"));
  const bool has_command = argc > 1 && argv[1] == std::string_view("run") && separator + 1 < argv + argc;
  if (has_command) {
    run.command.assign(separator + 1, argv + argc);
    app.get_subcommand("run")->get_option("command")->required(false);
  }
  try {
    app.parse(has_command ? static_cast<int>(separator - argv) : argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitUnusable;
  }
  return status;
}

}  // namespace
}  // namespace layerdiff

int main(int argc, char** argv) {
  // Tensors come and go by the hundred, and mapping fresh pages for each costs more than comparing them.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, INT_MAX);
  try {
    return layerdiff::run_command_line(argc, argv);
  } catch (const std::exception& error) {
    layerdiff::tell(error.what());
    return layerdiff::kExitUnusable;
  }
}
