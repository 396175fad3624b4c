#include "analyzer/training/draws.h"

#include <fmt/format.h>

namespace layerdiff {
namespace {

std::vector<std::optional<Hash>> draws_of(const Program& program) {
  std::vector<std::optional<Hash>> draws;
  for (const Step& step : program.steps) {
    if (step.is(Op::kRandom) && step.run() == kNoRun && program.numel(step.result()) > 1)
      draws.push_back(program.store().fingerprint(program.tensor(step.result())));
  }
  return draws;
}

}  // namespace

bool is_other_initialisation(const StepPair& steps) {
  bool differs = false;
  for (const Trained& it : steps.trained) {
    const Array wanted = steps.values(it, Side::kReference, it.reference.before),
                got = steps.values(it, Side::kCandidate, it.candidate.before);
    const Metrics metrics = measure(wanted, got);
    const auto values = doubles(wanted);
    if (values.empty() || (metrics.deviation == 0 && std::ranges::min(values) == std::ranges::max(values)))
      continue;
    const double chance = kSameSpread / std::sqrt(static_cast<double>(values.size()));
    if (metrics.deviation <= kSameParameters ||
        !(std::abs(metrics.cosine) <= chance && std::abs(std::log(norm(got) / norm(wanted))) <= chance))
      return false;
    differs = true;
  }
  return differs;
}

void name_other_rate(const StepPair& steps, Finding& finding) {
  Explanation& explanation = finding.explanation;
  if (!std::holds_alternative<mistake::TrainingMode>(explanation.what) ||
      explanation.reference_step == kNone || explanation.candidate_step == kNone)
    return;
  const Step &step = steps.reference.program->steps[explanation.reference_step],
             &other = steps.candidate.program->steps[explanation.candidate_step];
  const Value *wanted = step.argument(Arg::kRate | Arg::kAttentionDropout),
              *got = other.argument(Arg::kRate | Arg::kAttentionDropout);
  if (wanted == nullptr || got == nullptr ||
      to_digits(wanted->real, kTypedDigits) == to_digits(got->real, kTypedDigits))
    return;
  const mistake::Setting rate{step.schema->arguments[wanted - step.op->arguments.data()].name,
                              short_name(step), fmt::format("{:g}", wanted->real),
                              fmt::format("{:g}", got->real)};
  explanation.cause = Cause::kArgument;
  explanation.what = mistake::Arguments{{rate}};
  explanation.proof.reset();
}

bool draws_other_data(const Program& reference, const Program& candidate) {
  const auto wanted = draws_of(reference), got = draws_of(candidate);
  return !wanted.empty() && !got.empty() && wanted != got;
}

}  // namespace layerdiff
