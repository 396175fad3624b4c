// Each of ggml's kernels is held to its own recorded inputs, with the rounding that it is known to do. That
// is also what shows the table to have read the node rightly.
#include "analyzer/quantization/edits.h"

namespace layerdiff {
namespace {

struct KernelCheck {
  bool is_checked = false;
  std::optional<mistake::Quantizer> mistake;
};

KernelCheck check_kernel(const Program& program, const ggml::Kernel& kernel, const std::vector<StepId>& steps,
                         LazyEngine& engine) {
  const NodeId result = program.view(kernel.result);
  const RecordedReplay replay(program, steps, engine);
  const auto recorded = replay.has_inputs() ? readable_values(program, result) : std::nullopt;
  if (!recorded) return {};
  const auto run = [&](const Changes& changes) {
    StepResults results;
    const auto outcome = replay.run(result, changes, results);
    const Array* values = std::get_if<Array>(&outcome);
    return values != nullptr && comparable(*values, *recorded) ? std::optional(*values) : std::nullopt;
  };
  Changes rounding;
  for (const auto& [operand, format] : kernel.rounded) {
    if (const auto values = readable_values(program, operand))
      rounding.values[program.view(operand)] = format.rounded(*values);
  }
  const double allowed =
      kernel.slack + kernel_allowance(program, replay.region(), precision_of(DType::kFloat32));
  const auto modelled = run(rounding);
  if (!modelled) return {};
  const Metrics off = measure(*modelled, *recorded);
  const bool is_finite = off.tally.candidate_nan + off.tally.candidate_inf == 0;
  if (is_finite && off.deviation <= allowed) return {true};

  // BLAS rounds nothing, and a tie may go either way.
  const auto exact = rounding.values.empty() ? modelled : run({});
  if (!exact) return {};
  const Metrics plain = measure(*exact, *recorded);
  if (plain.tally.non_finite_mismatches > 0)
    return {true, mistake::Quantizer{mistake::Quantizer::kOverflows}};
  const double excess = std::min(plain.deviation / allowed,
                                 off.deviation / (allowed + kTiedShare * deviation(*exact, *modelled)));
  if (excess <= 1) return {true};
  return {true, mistake::Quantizer{mistake::Quantizer::kKernel, false, excess}};
}

}  // namespace

Scheme scheme_of(const ggml::Format& format, Scheme::Time what) {
  return {.what = what,
          .bits = static_cast<int>(format.bits()),
          .is_float = !format.is_quantized(),
          .type = format.name};
}

void check_ggml_kernels(const OpenedProgram& opened, LazyEngine& engine, UnroundedProgram& result) {
  const Program& program = *opened.program;
  // Each weight is then read once.
  std::multimap<NodeId, std::pair<const ggml::Kernel*, std::vector<StepId>>> by_weight;
  for (const ggml::Kernel& kernel : opened.ggml.kernels) {
    std::vector<StepId> steps = opened.steps_of({kernel.first_event, kernel.end_event});
    if (steps.empty()) continue;
    const NodeId weight = main_weight(program, program.steps[steps[0]]);
    by_weight.emplace(weight, std::pair(&kernel, std::move(steps)));
  }
  std::map<const ggml::Kernel*, KernelCheck> checks;
  for (const auto& [weight, it] : by_weight)
    checks[it.first] = check_kernel(program, *it.first, it.second, engine);

  for (const auto& [kernel, check] : checks) {
    std::set<Scheme> schemes;
    for (const ggml::Format& format : kernel->kept_in)
      schemes.insert(scheme_of(format, Scheme::kActivations));
    for (const auto& [operand, format] : kernel->rounded)
      schemes.insert(scheme_of(format, Scheme::kActivations));
    for (const Scheme& scheme : schemes) result.roundings.push_back({kernel->result, scheme});
    if (check.mistake) result.roundings.push_back({.tensor = kernel->result, .mistake = check.mistake});
    if (!check.is_checked) result.unchecked.insert(kernel->result.snapshot);
  }
}

// The two forms are closer to each other than ggml's table of float16 is to either.
void follow_exact_gelu(const Program& program, const Program& other, Edits& edits) {
  const auto is_of_form = [](bool approximate) {
    return [=](const Step& step) { return ggml::is_approximate_gelu(*step.schema, *step.op) == approximate; };
  };
  if (std::ranges::none_of(other.steps, is_of_form(false)) ||
      std::ranges::any_of(other.steps, is_of_form(true)))
    return;
  for (StepId id = 0; id < std::ssize(program.steps); ++id) {
    if (is_of_form(true)(program.steps[id])) edits.exact_gelus.insert(id);
  }
}

}  // namespace layerdiff
