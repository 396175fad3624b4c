#include "analyzer/formats/onnx_file.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "analyzer/formats/onnx_feed.h"
#include "analyzer/graph/load.h"
#include "analyzer/system/onnx_runtime.h"
#include "analyzer/system/subprocess.h"

namespace layerdiff {
namespace {

// It lasts as long as its process does.
class OnnxSession {
 public:
  OnnxSession(ort::Api api, const fs::path& model) : api_(api) {
    using namespace ort;
    Handle environment = api.get(kCreateEnv, kOnlyFatalErrors, "layerdiff"),
           options = api.get(kCreateSessionOptions);
    Handle allocator = api.get(kGetAllocatorWithDefaultOptions);
    api.check(kDisableTelemetryEvents, environment);
    api.check(kDisableCpuMemArena, options);
    memory_ = api.get(kCreateCpuMemoryInfo, 0, 0);
    try {
      session_ = api.get(kCreateSession, environment, model.c_str(), options);
    } catch (const Error& error) {
      throw Error(
          fmt::format("ONNX Runtime cannot load {}: {}", model.string(), trimmed(error.what(), " \n")));
    }
    for (size_t index = 0; index < api.get<size_t>(kSessionGetInputCount, session_); ++index) {
      OnnxPort& port = ports.emplace_back(
          OnnxPort{api.get<const char*>(kSessionGetInputName, session_, index, allocator)});
      Handle tensor = api.get(kCastTypeInfoToTensorInfo, api.get(kSessionGetInputTypeInfo, session_, index));
      if (tensor != nullptr)
        port = {port.name, api.get<int>(kGetTensorElementType, tensor), api.dimensions(tensor)};
    }
    for (size_t index = 0; index < api.get<size_t>(kSessionGetOutputCount, session_); ++index)
      outputs.emplace_back(api.get<const char*>(kSessionGetOutputName, session_, index, allocator));
  }

  // Whatever comes of it is recorded, a failure too. A port takes the last call's output that `carried`
  // names, as it would in a host, so that an error in a cache goes on from where it arose.
  void run(const std::vector<Array>& values, const Names& carried) {
    using namespace ort;
    std::vector<const char*> names, wanted(outputs.size());
    std::ranges::transform(outputs, wanted.begin(), [](const std::string& name) { return name.c_str(); });
    std::vector<Handle> inputs, results(outputs.size());
    std::vector<std::shared_ptr<void>> made;
    for (size_t index = 0; index < ports.size(); ++index) {
      const Array& array = values[index];
      names.push_back(ports[index].name.c_str());
      auto value = last_results_[carried[index]];
      if (!fits(value.get(), ports[index], array.shape))
        value = api_.owned(kReleaseValue, api_.get(kCreateTensorWithDataAsOrtValue, memory_, array.data.get(),
                                                   bytes_of(array).size(), array.shape.data(),
                                                   array.shape.size(), ports[index].element_type));
      inputs.push_back(made.emplace_back(value).get());
    }
    api_.owned(kReleaseStatus, api_.call(kRun, session_, nullptr, names.data(), inputs.data(), inputs.size(),
                                         wanted.data(), wanted.size(), results.data()));
    for (size_t index = 0; index < outputs.size(); ++index)
      last_results_[outputs[index]] = api_.owned(kReleaseValue, results[index]);
  }

  std::vector<OnnxPort> ports;
  Names outputs;

 private:
  bool fits(ort::Handle value, const OnnxPort& port, const Shape& shape) const {
    using namespace ort;
    if (value == nullptr || api_.get<int>(kIsTensor, value) == 0) return false;
    const auto type = api_.owned(kReleaseTensorTypeAndShapeInfo, api_.get(kGetTensorTypeAndShape, value));
    return api_.get<int>(kGetTensorElementType, type.get()) == port.element_type &&
           api_.dimensions(type.get()) == shape;
  }

  ort::Api api_;
  ort::Handle session_ = nullptr, memory_ = nullptr;
  std::map<std::string, std::shared_ptr<void>> last_results_;
};

// Those of the reference's model that suits the file best.
std::vector<OnnxFeed> feeds_from(const Program& reference, const std::vector<OnnxPort>& ports,
                                 const fs::path& model) {
  std::map<ModuleId, std::vector<OnnxFeed>> by_model;
  std::optional<std::pair<int, ModuleId>> best;
  std::string lack = "it records no call of a model";
  for (const auto& [number, run] : reference.runs) {
    if (run.threw) continue;
    OnnxFeed feed = feed_for(reference, run, ports);
    if (!feed.missing.empty()) {
      Names given;
      for (const auto& [name, node] : run.inputs)
        given.push_back(fmt::format("{} ({}{})", name, info(reference.dtype(node)).name,
                                    to_string(reference.shape(node))));
      lack = fmt::format("the model takes {}, and run {} was given {}", fmt::join(feed.missing, ", "), number,
                         given.empty() ? "no tensor" : fmt::format("{}", fmt::join(given, ", ")));
      continue;
    }
    if (!best || feed.fit > best->first) best = {feed.fit, run.module};
    by_model[run.module].push_back(std::move(feed));
  }
  if (!best)
    throw Error(fmt::format(
        "the reference has no inputs for {}: {}. Give the reference the same inputs, or record the program "
        "that runs the file with `layerdiff run`",
        model.string(), lack));
  return by_model[best->second];
}

}  // namespace

bool is_onnx_file(const fs::path& path) {
  std::string extension = path.extension();
  std::ranges::transform(extension, extension.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  return (extension == ".onnx" || extension == ".ort") && fs::exists(path) && !fs::is_directory(path);
}

Names record_onnx_file(const fs::path& reference, const fs::path& model, const fs::path& trace) {
  const Finished finished = run_apart([&] {
    const auto program = load_programs(reference)[0];
    OnnxSession session(recording_onnx_runtime(trace), model);
    std::set<std::string> filled;
    const Run* earlier = nullptr;
    for (const OnnxFeed& feed : feeds_from(*program, session.ports, model)) {
      session.run(values_of(feed, *program, session.ports),
                  earlier == nullptr
                      ? Names(session.ports.size())
                      : carried_outputs(feed, *earlier, *program, session.ports, session.outputs));
      earlier = feed.run;
      for (size_t index = 0; index < feed.sources.size(); ++index) {
        if (feed.sources[index] == kNone) filled.insert(session.ports[index].name);
      }
    }
    return fmt::format("{}", fmt::join(filled, "\n"));
  });
  if (!finished.succeeded)
    throw Error(finished.output.empty() ? "ONNX Runtime crashed on " + model.string() : finished.output);
  const auto names = split(finished.output, '\n');
  return finished.output.empty() ? Names() : Names(names.begin(), names.end());
}

}  // namespace layerdiff
