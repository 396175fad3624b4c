#include "analyzer/compare/runtimes.h"

#include <ranges>

#include "analyzer/graph/foreign/runtime.h"
#include "analyzer/graph/ggml/opening.h"

namespace layerdiff {
namespace {

bool is_foreign(const std::shared_ptr<Program>& program) {
  return foreign::runtime_of(program->trace) != nullptr;
}

bool has_both(const Programs& programs) {
  return std::ranges::any_of(programs, is_foreign) && !std::ranges::all_of(programs, is_foreign);
}

// And not some helper of it, such as a detector that finds its inputs.
bool may_be_port_of(const Program& reference, const Program& candidate) {
  std::set<int64_t> sizes;
  for (const Parameter* weight : reference.parameters) sizes.insert(weight->tensor.geometry.numel());
  int64_t known_less_unknown = 0;
  for (const Parameter* weight : candidate.parameters) {
    const int64_t size = weight->tensor.geometry.numel();
    known_less_unknown += sizes.contains(size) ? size : -size;
  }
  if (known_less_unknown > 0) return true;
  std::set<Shape> shapes;
  for (const auto& [number, run] : reference.runs) {
    for (const auto* nodes : {&run.inputs, &run.outputs}) {
      for (const NamedNode& it : *nodes) shapes.insert(squeezed(reference.shape(it.node)));
    }
  }
  const auto is_known = [&](const NamedNode& it) {
    return shapes.contains(squeezed(candidate.shape(it.node)));
  };
  return std::ranges::any_of(candidate.runs | std::views::values, [&](const Run& run) {
    return std::ranges::any_of(run.outputs, is_known) || std::ranges::any_of(run.inputs, is_known);
  });
}

const foreign::Runtime& foreign_among(const Programs& programs) {
  return *foreign::runtime_of((*std::ranges::find_if(programs, is_foreign))->trace);
}

}  // namespace

void choose_runtimes(Programs& references, Programs& candidates, Report& report) {
  if (has_both(references)) {
    report.notes.emplace_back(remark::OtherRuntime{Side::kReference, &foreign_among(references), true});
    std::erase_if(references, is_foreign);
  }
  if (!has_both(candidates)) return;
  const bool is_port = std::ranges::any_of(
      candidates, [&](const auto& it) { return is_foreign(it) && may_be_port_of(*references[0], *it); });
  report.notes.emplace_back(remark::OtherRuntime{Side::kCandidate, &foreign_among(candidates), !is_port});
  std::erase_if(candidates, [&](const auto& it) { return is_foreign(it) != is_port; });
}

void put_rounding_last(const Program& candidate, Report& report) {
  if (foreign::runtime_of(candidate.trace) == nullptr) return;
  std::ranges::stable_partition(report.findings, [&](const Finding& it) {
    return it.explanation.cause != Cause::kPrecision &&
           (it.explanation.cause != Cause::kQuantization || !ggml::is_runtimes(candidate.trace));
  });
}

}  // namespace layerdiff
