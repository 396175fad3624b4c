#include "analyzer/training/trained.h"

#include <numeric>

namespace layerdiff {

namespace {

Finding finding_in(const StepPair& steps, Place place, Phase phase, Explanation explanation) {
  const Program& reference = *steps.reference.program;
  place.run = reference.runs.empty() ? 0 : reference.runs.rbegin()->first;
  place.rank = reference.rank();
  place.training_step = {steps.number, phase};
  return {.place = place, .explanation = std::move(explanation), .runs = {place.run}};
}

}  // namespace

Finding loss_finding(const StepPair& steps, const mistake::OtherLoss& what, std::optional<Proof> proof) {
  Finding finding = finding_in(steps, {kOutputModule}, Phase::kLoss, {Cause::kGradient, what, proof});
  finding.layers = {kOutputModule};
  finding.difference.worst = {{}, what.reference, what.candidate};
  return finding;
}

Finding finding_at(const StepPair& steps, std::span<const Trained* const> parameters, Phase phase,
                   Explanation explanation, const Array& wanted, const Array& got) {
  const Program& reference = *steps.reference.program;
  const ParameterPair& first = *parameters[0]->pair;
  Finding finding =
      finding_in(steps, {reference.module_name(first.module), reference.trace.modules[first.module].type},
                 phase, std::move(explanation));
  finding.candidate_source = first.source;
  for (const Trained* it : parameters) {
    const std::string& module = reference.module_name(it->pair->module);
    if (std::ranges::count(finding.layers, module) == 0) finding.layers.push_back(module);
  }
  finding.difference.reference = {first.reference.view.dtype, wanted.shape};
  finding.difference.candidate = {first.candidate.view.dtype, wanted.shape};
  finding.difference.worst = measure(wanted, got).worst;
  return finding;
}

double dot(const Array& a, const Array& b) {
  return std::transform_reduce(doubles(a).begin(), doubles(a).end(), doubles(b).begin(), 0.0);
}

Array combined(const Array& a, double factor, const Array& b) {
  Array result = make_array(DType::kFloat64, a.shape);
  std::ranges::transform(doubles(a), doubles(b), doubles(result).begin(),
                         [&](double x, double y) { return x + factor * y; });
  return result;
}

double largest(const Array& a) {
  double most = 0;
  for (const double value : doubles(a)) most = std::max(most, std::abs(value));
  return most;
}

}  // namespace layerdiff
