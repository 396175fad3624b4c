#include <malloc.h>

#include <CLI/CLI.hpp>
#include <climits>
#include <cstdio>
#include <iostream>

#include "analyzer/cli/commands.h"
#include "analyzer/system/terminal.h"

namespace layerdiff {
namespace {

void add_flag(CLI::App& app, const Flag& flag) {
  const auto add = [&]<typename T>(T* target) {
    if constexpr (std::is_same_v<T, bool>) {
      return app.add_flag(flag.names, *target, flag.help);
    } else {
      return app.add_option(flag.names, *target, flag.help);
    }
  };
  CLI::Option& option = *std::visit(add, flag.target);
  option.required(flag.required);
  if (flag.names.starts_with('-')) option.allow_extra_args(false);
  if (!flag.choices.empty()) option.check(CLI::IsMember(flag.choices).description(""))->delimiter(',');
  if (!flag.value_name.empty()) option.type_name(flag.value_name);
}

int run_command_line(int argc, char** argv) {
  CLI::App app("Finds the layer at which a LibTorch port stops agreeing with PyTorch, and why.", "layerdiff");
  app.set_version_flag("--version", "layerdiff " LAYERDIFF_VERSION);
  app.require_subcommand(1);
  app.footer(
      "Example:\n"
      "  layerdiff run -o ref -- python infer.py\n"
      "  layerdiff run -o port -- ./infer model.pt\n"
      "  layerdiff compare ref port\n\n"
      "`layerdiff SUBCOMMAND --help` lists its flags.");
  int status = 0;
  const std::array commands{run_command(),    compare_command(),   sketch_command(), show_command(),
                            export_command(), hook_path_command(), doctor_command()};
  char** const separator = std::find(argv, argv + argc, std::string_view("--"));
  for (const auto& command : commands) {
    const Usage usage = command->usage();
    CLI::App& subcommand = *app.add_subcommand(usage.name, usage.summary);
    for (const Flag& flag : usage.flags) add_flag(subcommand, flag);
    subcommand.footer(usage.footer);
    subcommand.callback([&] { status = (*command)(); });
    if (usage.trailing_command == nullptr) continue;
    // What follows "--" is the command's own, whatever it looks like.
    const bool is_separated = argc > 1 && argv[1] == usage.name && separator + 1 < argv + argc;
    subcommand.add_option("command", *usage.trailing_command, "The program and its arguments")
        ->required(!is_separated);
    subcommand.positionals_at_end();
    if (is_separated) {
      usage.trailing_command->assign(separator + 1, argv + argc);
      argc = static_cast<int>(separator - argv);
    }
  }
  try {
    app.parse(argc, argv);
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
  int status = layerdiff::kExitUnusable;
  try {
    status = layerdiff::run_command_line(argc, argv);
  } catch (const std::exception& error) {
    layerdiff::tell(layerdiff::message_of(error));
  }
  // LibTorch's exit handlers would spend a tenth of a second on taking its operators apart.
  std::cout.flush();
  std::fflush(nullptr);
  std::quick_exit(status);
}
