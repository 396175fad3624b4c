#include <cstdio>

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

struct CompareCommand : Command {
  std::string reference, candidate;
  std::string device = "cpu";
  std::vector<std::string> allowed;
  std::optional<double> atol, rtol;
  std::filesystem::path map;
  bool json = false;
  bool all_layers = false;

  Usage usage() override {
    return {"compare",
            "Name the first layer at fault, and the cause",
            {{"reference", &reference, "The trace to trust", "", true},
             {"candidate", &candidate, "The trace of the port", "", true},
             {"--json", &json, "Print one JSON object"},
             {"--layers", &all_layers, "Print the metrics of every layer"},
             {"--device", &device, "Where to compute: cpu, cuda or cuda:N"},
             {"--allow", &allowed, "Make this cause a warning, such as precision", "CAUSE", false, kCauses},
             {"--map", &map, "Rules that give the candidate's modules the reference's names", "FILE"},
             {"--atol", &atol, "Judge by a fixed absolute tolerance instead"},
             {"--rtol", &rtol, "Judge by a fixed relative tolerance instead"}},
            "Exit status: 0 match, 1 diverged, 2 inconclusive or unusable."};
  }

  int operator()() const override {
    CompareOptions options{device, {allowed.begin(), allowed.end()}};
    options.name_map = map;
    if (atol || rtol) options.tolerance = {atol.value_or(0), rtol.value_or(0)};
    Report report;
    try {
      if (!(atol.value_or(0) >= 0 && rtol.value_or(0) >= 0))
        throw Error("--atol and --rtol must be 0 or more");
      ProgressBar bar;
      options.progress = [&](size_t done, size_t total) { bar.show("comparing", done, total); };
      report = compare(reference, candidate, options);
    } catch (const std::exception& error) {
      if (!json) throw;
      tell(error.what());
      report.doubts = {error.what()};
    }
    const std::string text = json ? to_json(report) : to_text(report, all_layers, wants_colour(stdout));
    std::fwrite(text.data(), 1, text.size(), stdout);
    return static_cast<int>(report.verdict());
  }
};

}  // namespace

std::unique_ptr<Command> compare_command() { return std::make_unique<CompareCommand>(); }

}  // namespace layerdiff
