// What a subcommand gives the command line. Only main.cpp includes the parser, which is slow to compile.
#pragma once

#include <memory>
#include <optional>
#include <variant>

#include "analyzer/system/words.h"

namespace layerdiff {

constexpr int kExitUnusable = 2;

// What to tell the user of a failure.
inline std::string message_of(const std::exception& error) {
  return dynamic_cast<const std::bad_alloc*>(&error) != nullptr ? "not enough memory" : error.what();
}

// A flag, or without a leading dash a positional argument.
struct Flag {
  std::string names;
  std::variant<bool*, std::string*, fs::path*, std::optional<std::string>*, std::optional<int64_t>*,
               std::optional<double>*, Names*>
      target;
  std::string help;
  std::string value_name;
  bool required = false;
  Names choices;  // several may be given, between commas
};

struct Usage {
  std::string name;
  std::string summary;
  std::vector<Flag> flags;
  std::string footer;
  Names* trailing_command = nullptr;  // takes the rest, whatever it looks like
};

class Command {
 public:
  virtual ~Command() = default;
  virtual Usage usage() = 0;
  // Returns the exit status, or throws Error.
  virtual int operator()() const = 0;
};

std::unique_ptr<Command> run_command();
std::unique_ptr<Command> compare_command();
std::unique_ptr<Command> sketch_command();
std::unique_ptr<Command> show_command();
std::unique_ptr<Command> export_command();
std::unique_ptr<Command> hook_path_command();
std::unique_ptr<Command> doctor_command();

fs::path shim_path();

constexpr const char* kHeadersHelp = "The include/ of the same release, for a LibTorch that has no headers";

}  // namespace layerdiff
