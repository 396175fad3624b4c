#include "analyzer/render/repro.h"

#include <fmt/format.h>

#include "analyzer/render/phrases.h"
#include "analyzer/render/repro_script.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

constexpr const char* kScriptName = "repro.py";
constexpr const char* kTensorDirectory = "tensors";
constexpr std::string_view kFirstLine =
    "\"\"\"One region of two programs that should agree, run on the same input.";

constexpr std::string_view kOpening = R"python(

Needs only PyTorch and NumPy: python repro.py [DEVICE]
"""

import sys
from pathlib import Path

import numpy
import torch

DEVICE = torch.device(sys.argv[1] if len(sys.argv) > 1 else "cpu")
)python";

constexpr std::string_view kHelpers = R"python(

def load(name):
    return torch.from_numpy(numpy.load(Path(__file__).parent / "tensors" / name)).to(DEVICE)


def aten(name, arguments):
    """Calls an operator, and lists the tensors that it returns."""
    packet, overload = name.split(".")
    operator = getattr(getattr(torch.ops.aten, packet), overload)
    values = list(arguments.values())
    keywords = [formal.name for formal in operator._schema.arguments[: len(values)] if formal.kwarg_only]
    positional = len(values) - len(keywords)
    results = operator(*values[:positional], **dict(zip(keywords, values[positional:])))
    results = results if isinstance(results, tuple) else (results,)
    results = [item for result in results for item in (result if isinstance(result, list) else [result])]
    return [result for result in results if isinstance(result, torch.Tensor)]
)python";

constexpr std::string_view kWithStrides = R"python(

def with_strides(tensor, strides):
    return torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device=DEVICE).copy_(tensor)
)python";

constexpr std::string_view kViewAfter = R"python(

def view_after(writes, view):
    """Puts tensors into one storage and views it. A place is a shape, strides and an offset."""
    places = [view] + [place for _, place in writes]
    size = 1 + max(start + sum((n - 1) * step for n, step in zip(shape, steps)) for shape, steps, start in places)
    positions, storage = torch.arange(size, device=DEVICE), writes[-1][0].new_zeros(size)
    for tensor, place in writes:
        storage[positions.as_strided(*place)] = tensor.reshape(place[0])
    return storage.as_strided(*view)
)python";

constexpr std::string_view kClosing = R"python(

def show(label, expected, actual):
    if expected.numel() != actual.numel():
        return print(f"{label}: the shapes are {list(expected.shape)} and {list(actual.shape)}")
    wide = torch.complex128 if expected.is_complex() else torch.float64
    expected, actual = expected.to(wide), actual.to(wide).reshape(expected.shape)
    same = (expected == actual) | (expected.isnan() & actual.isnan())
    error = (actual - expected).masked_fill(same, 0).abs()
    relative = error.norm() / expected[expected.isfinite()].norm() if error.any() else 0
    worst = [int(index) for index in numpy.unravel_index(int(error.argmax()), error.shape)]
    print(f"{label}: max abs {error.max():.3e} at {worst}, rel L2 {relative:.3e}")


print(FINDING)
print("PyTorch", torch.__version__, "on", DEVICE)
with torch.no_grad():
    wanted, said = reference(), candidate()
show("recorded result against reference()", wanted, recorded())
show("candidate() against reference()", wanted, said)
show("recorded result against candidate()", said, recorded())
)python";

bool is_earlier_repro(const fs::path& directory) {
  return fs::is_regular_file(directory / kScriptName) &&
         read_part(directory / kScriptName, 0, kFirstLine.size()) == kFirstLine;
}

// A finding under a fixed tolerance has no link of its own, and takes its layer's.
std::optional<size_t> link_behind(const Report& report, const Finding& finding) {
  if (finding.link) return finding.link;
  const std::optional<size_t> layer = layer_of(report.layers, finding);
  return layer ? report.layers[*layer].link : std::nullopt;
}

std::string script_for(const Assessment& assessment, size_t link, const Finding& finding,
                       ScriptTensors& tensors) {
  const Program &reference = assessment.reference, &candidate = assessment.candidate;
  const std::vector<Link>& links = assessment.links;
  const Regions regions = assessment.regions(link);
  // Both sides get the candidate's inputs, so that only this region's own error shows.
  const auto reference_input = [&](NodeId node) {
    const Link& holder = links[regions.reference.frontier.at(node)];
    if (holder.misshapen) return reference.values(node);
    const Array values = candidate.values(holder.candidate);
    Geometry place = reference.geometry(holder.reference), view = reference.geometry(node);
    if (place.dtype != view.dtype || place.numel() != numel(values)) return reference.values(node);
    place.dtype = view.dtype = values.dtype;
    return project(values, place, view);
  };
  std::string functions =
      python_function({reference, regions.reference, "reference", reference_input}, tensors);
  functions += "\n\n" + python_function({candidate, regions.candidate, "candidate",
                                         [&](NodeId node) { return candidate.values(node); }},
                                        tensors);
  functions += fmt::format(
      "\n\ndef recorded():\n    \"\"\"What the candidate program computed.\"\"\"\n    return {}\n",
      tensors.add("recorded", candidate.values(regions.candidate.result)));
  const std::string summary = fmt::format(
      "{}: {}", finding.place.module.empty() ? "<model>" : finding.place.module, wording_of(finding).message);
  const std::string versions = fmt::format("reference {}, candidate {}", reference.trace.property("libtorch"),
                                           candidate.trace.property("libtorch"));
  const auto if_called = [&](const char* call, std::string_view helper) {
    return functions.find(call) != std::string::npos ? helper : "";
  };
  return fmt::format("{}{}FINDING = {}\nRECORDED_WITH = {}\n\n\n{}{}{}{}{}", kFirstLine, kOpening,
                     python_string(printable(summary)), python_string(versions), functions, kHelpers,
                     if_called("with_strides(", kWithStrides), if_called("view_after(", kViewAfter),
                     kClosing);
}

}  // namespace

ReproWriter::ReproWriter(fs::path directory) : directory_(std::move(directory)) {
  if (fs::exists(directory_) && !fs::is_directory(directory_))
    throw Error("--repro needs a directory, and " + directory_.string() + " is a file");
  const bool is_taken = fs::exists(directory_ / kScriptName) || fs::exists(directory_ / kTensorDirectory);
  if (is_taken && !is_earlier_repro(directory_))
    throw Error(directory_.string() +
                " has a repro.py or tensors/ that --repro did not write; choose another directory");
}

void ReproWriter::inspect(const Assessment& assessment, const Report& report) {
  if (report.findings.empty() || !outcome_.empty()) return;
  ScriptTensors tensors;
  std::string script;
  try {
    const std::optional<size_t> link = link_behind(report, report.findings[0]);
    if (!link) throw Error("the first finding is not about one region");
    script = script_for(assessment, *link, report.findings[0], tensors);
  } catch (const Error& failure) {
    outcome_ = std::string("no repro was written: ") + failure.what();
    return;
  }
  if (fs::is_directory(directory_ / kTensorDirectory)) {
    for (const fs::path& stale :
         std::vector<fs::path>(fs::directory_iterator(directory_ / kTensorDirectory), {})) {
      if (stale.extension() == ".npy") fs::remove(stale);
    }
  }
  write_file(directory_ / kScriptName, [&](const ByteSink& write) { write(bytes_of(script)); });
  for (const auto& [name, array] : tensors.files()) write_npy(directory_ / kTensorDirectory / name, array);
  outcome_ = fmt::format("wrote {} and its {} tensors; it runs with PyTorch and NumPy alone",
                         (directory_ / kScriptName).string(), tensors.files().size());
}

std::string ReproWriter::finish(const Report& report) const {
  if (!outcome_.empty()) return outcome_;
  return report.findings.empty()
             ? "no repro was written, since nothing is at fault"
             : "no repro was written, since tensors that are compared by name have no operators";
}

}  // namespace layerdiff
