#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "analyzer/cli/commands.h"
#include "analyzer/formats/file_access.h"
#include "analyzer/formats/formats.h"
#include "analyzer/formats/lookup.h"
#include "analyzer/render/phrases.h"
#include "common/one_of.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

void write_one(const fs::path& path, const std::string& name, const Array& array) {
  if (path.extension() != ".npy") return write_text(path, array);
  const Array values = in_numpy_dtype(array);
  if (values.dtype != array.dtype) {
    tell(fmt::format("NumPy has no {}, so {} is written as {}, with the same values", info(array.dtype).name,
                     name, info(values.dtype).name));
  }
  write_npy(path, values);
}

struct ExportCommand : Command {
  fs::path source, output;
  std::optional<std::string> name;
  std::optional<int64_t> run, rank;

  Usage usage() override {
    return {"export",
            "Write tensors as .npy, .safetensors or text",
            {{"trace", &source, "A trace, a tensor file or a directory of such files", "", true},
             {"name", &name, "A module, a weight, <input> or <model>, perhaps with a slice; all if left out"},
             {"-o,--output", &output,
              "A .npy, .safetensors, .txt, .csv or .tsv file, or DIR/ for a .npy each", "FILE", true},
             {"--run", &run, "Only this model call", "N"},
             {"--rank", &rank, "Only this process of a distributed program", "N"}},
            "Examples:\n  layerdiff export ref layer1.0.conv1 -o conv1.npy\n"
            "  layerdiff export port 'fc[0,:10]' -o logits.txt\n  layerdiff export ref -o all.safetensors"};
  }

  int operator()() const override {
    const bool is_directory = !output.has_filename() || fs::is_directory(output);
    const bool holds_many = is_directory || output.extension() == ".safetensors";
    if (!holds_many && !is_one_of(output.extension().string(), {".npy", ".txt", ".csv", ".tsv"})) {
      throw Error("cannot tell the format of " + output.string() +
                  "; end it in .npy, .safetensors, .txt, .csv or .tsv, or in / for a directory");
    }
    if (fs::exists(output) && fs::exists(source) && fs::equivalent(output, source))
      throw Error("the output would replace " + source.string());
    const TensorSet set = selected_tensors();
    const Names names = set.distinct_names();
    const Lookup lookup = find(set, names);
    if (!holds_many && lookup.found.size() > 1) {
      throw Error(fmt::format(
          "{} holds one tensor and there are {}, such as '{}' and '{}'; name one, or write a .safetensors",
          output.string(), lookup.found.size(), names[lookup.found[0]], names[lookup.found[1]]));
    }
    std::vector<NamedArray> gathered;
    FileNamer namer;
    size_t written = 0;
    for (const size_t index : lookup.found) {
      if (!set.tensors[index].has_values && lookup.found.size() > 1) continue;
      const Array array = lookup.slice.of(set.tensors[index].read().array);
      if (is_directory) write_one(output / (namer.name_for(names[index]) + ".npy"), names[index], array);
      if (!holds_many) write_one(output, names[index], array);
      if (holds_many && !is_directory) gathered.push_back({names[index], array});
      ++written;
    }
    if (written == 0) throw Error("none of those tensors has values");
    if (!gathered.empty()) write_safetensors(output, gathered);
    if (written < lookup.found.size())
      tell(fmt::format("left out {} tensors whose values were not recorded", lookup.found.size() - written));
    for (const std::string& reason : set.truncations) tell(sentence_of(remark::Truncated{reason}));
    return 0;
  }

  TensorSet selected_tensors() const {
    TensorSet set = open_tensors(source);
    std::erase_if(set.tensors, [&](const StoredTensor& tensor) { return rank && tensor.rank != rank; });
    if (set.tensors.empty()) throw Error(fmt::format("{} has no rank {}", source.string(), rank.value_or(0)));
    if (run && std::ranges::count(set.tensors, run, &StoredTensor::run) == 0)
      throw Error(fmt::format("{} has no run {}", source.string(), *run));
    std::erase_if(set.tensors,
                  [&](const StoredTensor& tensor) { return run && tensor.run && tensor.run != run; });
    return set;
  }

  Lookup find(const TensorSet& set, const Names& names) const {
    if (!name) {
      Lookup all{std::vector<size_t>(names.size())};
      std::iota(all.found.begin(), all.found.end(), 0);
      return all;
    }
    Lookup lookup = look_up(*name, names);
    if (lookup.found.empty()) throw no_such_tensor(source, lookup.name, set.names(), std::nullopt);
    const std::string& first = set.tensors[lookup.found[0]].name;
    if (names[lookup.found[0]] != first) return lookup;
    // A module's name stands for its first call.
    std::erase_if(lookup.found, [&](size_t index) { return names[index] != set.tensors[index].name; });
    if (const auto calls = std::ranges::count(set.tensors, first, &StoredTensor::name); calls > 1)
      tell(fmt::format("this is the first of {0} tensors named {1}; choose another with --run, or as '{1}#2'",
                       calls, first));
    return lookup;
  }
};

}  // namespace

std::unique_ptr<Command> export_command() { return std::make_unique<ExportCommand>(); }

}  // namespace layerdiff
