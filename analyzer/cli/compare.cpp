#include <cstdio>
#include <fstream>

#include "analyzer/cli/commands.h"
#include "analyzer/formats/onnx_file.h"
#include "analyzer/render/page/html_report.h"
#include "analyzer/render/repro.h"
#include "common/scratch_directory.h"
#include "recorder/error.h"
#include "recorder/file.h"
#include "recorder/sketch_file.h"

namespace layerdiff {
namespace {

const Names kCauses(kCauseIds.begin(), kCauseIds.begin() + static_cast<ptrdiff_t>(Cause::kNearTie));

// Before the comparison, which may be long.
void prepare_page_path(const fs::path& page, std::initializer_list<fs::path> inputs) {
  if (page.empty() || fs::is_directory(page))
    throw Error("--html needs the name of a file, and '" + page.string() + "' is none");
  std::error_code failure;
  if (page.has_parent_path()) fs::create_directories(page.parent_path(), failure);
  if (failure) throw Error("cannot write " + page.string() + ": " + failure.message());
  for (const fs::path& input : inputs) {
    if (fs::equivalent(page, input, failure))
      throw Error("--html would overwrite " + input.string() + ", which is to be read");
  }
}

void write_page(const fs::path& path, const std::string& page) {
  std::ofstream file(path, std::ios::binary);
  file << page;
  file.close();
  if (!file) fail("write", path);
  tell("wrote " + path.string());
}

struct CompareCommand : Command {
  std::string reference, candidate;
  std::string device = "cpu";
  Names allowed;
  std::optional<double> atol, rtol;
  fs::path map;
  std::optional<std::string> html, repro;
  bool json = false;
  bool all_layers = false;
  bool partial = false;
  bool sensitivity = false;

  Usage usage() override {
    return {"compare",
            "Name the first layer at fault, and the cause",
            {{"reference", &reference, "The trace, sketch, tensor file or directory of such files to trust",
              "PATH", true},
             {"candidate", &candidate, "The same of the port, or an ONNX file", "PATH", true},
             {"--json", &json, "Print one JSON object"},
             {"--html", &html, "Also write the report as one self-contained page", "FILE"},
             {"--repro", &repro, "Write the first faulty region as a PyTorch script with its tensors", "DIR"},
             {"--layers", &all_layers, "Print the metrics of every layer"},
             {"--device", &device, "Where to compute: cpu, cuda or cuda:N", "DEVICE"},
             {"--allow", &allowed, "Make this cause a warning, such as precision", "CAUSE", false, kCauses},
             {"--partial", &partial, "Accept calls and samples of the reference that the port leaves out"},
             {"--sensitivity", &sensitivity, "Rank the modules by what their own error does to the output"},
             {"--map", &map, "Rules that give the candidate's modules the reference's names", "FILE"},
             {"--atol", &atol, "Judge by a fixed absolute tolerance instead"},
             {"--rtol", &rtol, "Judge by a fixed relative tolerance instead"}},
            "Exit status: 0 match, 1 diverged, 2 inconclusive or unusable.\n\n"
            "Examples:\n"
            "  layerdiff compare ref port\n"
            "  layerdiff compare ref port --html report.html\n"
            "  layerdiff compare ref port --allow precision --json\n"
            "  layerdiff compare ref model.onnx\n"
            "  layerdiff compare python.npy cpp.txt"};
  }

  int operator()() const override {
    if (html) prepare_page_path(*html, {reference, candidate, map});
    Report report;
    std::string page;
    bool is_unusable = false;
    try {
      report = compare_and_draw(page);
    } catch (const std::exception& error) {
      tell(message_of(error));
      is_unusable = true;
      report.leave_open(remark::Failure{message_of(error)});
      // An older page must not pass for this comparison's.
      if (html) page = HtmlReport({}).page(report, reference, candidate);
    }
    const std::string text = json          ? to_json(report)
                             : is_unusable ? ""
                                           : to_text(report, all_layers, wants_colour(stdout));
    std::fwrite(text.data(), 1, text.size(), stdout);
    std::fflush(stdout);
    if (html) write_page(*html, page);
    return static_cast<int>(report.verdict());
  }

 private:
  Report compare_and_draw(std::string& page) const {
    if (!(atol.value_or(0) >= 0 && rtol.value_or(0) >= 0)) throw Error("--atol and --rtol must be 0 or more");
    CompareOptions options{device};
    for (const std::string& id : allowed)
      options.allowed_causes.insert(static_cast<Cause>(std::ranges::find(kCauses, id) - kCauses.begin()));
    if (is_sketch(candidate)) throw Error(candidate + " is a sketch, which can only be the reference");
    if (is_onnx_file(reference)) throw Error(reference + " is an ONNX file, which can only be the candidate");
    if (is_onnx_file(candidate) && holds_tensor_files(reference))
      throw Error("an ONNX file is run on the inputs in a trace of a model, and " + reference + " is none");
    if ((atol || rtol) && is_sketch(reference) && !holds_tensor_files(candidate))
      throw Error("--atol and --rtol need every element, and the sketch " + reference +
                  " has few; use the whole trace");
    if (sensitivity && (atol || rtol))
      throw Error("--sensitivity needs replay, which --atol and --rtol turn off");
    options.name_map = map;
    options.is_partial = partial;
    options.quotes_equal_tensors = json || html;
    if (atol || rtol) options.tolerance = {atol.value_or(0), rtol.value_or(0)};
    std::optional<ReproWriter> repro_writer;
    if (repro) repro_writer.emplace(*repro);
    ProgressBar bar;
    options.progress = [&](size_t done, size_t total) { bar.show("comparing", done, total); };
    if (sensitivity)
      options.sensitivity = [&](size_t done, size_t total) { bar.show("ranking", done, total); };
    HtmlReport drawn([&](size_t done, size_t total) { bar.show("drawing", done, total); });
    if (html || repro) {
      options.inspect = [&](const Assessment& assessment, const Report& part) {
        if (html) drawn.inspect(assessment, part);
        if (repro_writer) repro_writer->inspect(assessment, part);
      };
    }
    std::optional<ScratchDirectory> recorded;
    const Names filled =
        is_onnx_file(candidate) ? record_onnx_file(reference, candidate, recorded.emplace().path()) : Names();
    Report report = compare_paths(reference, recorded ? recorded->path() : fs::path(candidate), options,
                                  html ? std::bind_front(&HtmlReport::observe, &drawn) : PairObserver());
    if (!filled.empty()) report.notes.emplace_back(remark::FilledInputs{filled});
    if (sensitivity && !report.sensitivity) {
      report.sensitivity.emplace();
      report.notes.emplace_back(remark::NoSensitivity{});
    }
    if (repro_writer) tell(repro_writer->finish(report));
    if (html) page = drawn.page(report, reference, candidate);
    return report;
  }
};

}  // namespace

std::unique_ptr<Command> compare_command() { return std::make_unique<CompareCommand>(); }

}  // namespace layerdiff
