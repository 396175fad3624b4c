#include "analyzer/training/updates.h"

#include "analyzer/training/rules.h"

namespace layerdiff {
namespace {

using UpdateKind = mistake::OtherUpdate::Kind;

Array new_values(const StepPair& steps, const Trained& it, Side side) {
  return steps.values(it, side, it.course(side).after.value_or(it.course(side).before));
}

double epsilon_of(const ParameterPair& pair) {
  return std::max({epsilon(pair.reference.view.dtype), epsilon(pair.candidate.view.dtype), kFloat32Epsilon});
}

bool has_same_update(const StepPair& steps, const Trained& it) {
  const Array before = steps.values(it, Side::kReference, it.reference.before),
              wanted = new_values(steps, it, Side::kReference), got = new_values(steps, it, Side::kCandidate);
  if (measure(wanted, got).tally.non_finite_mismatches > 0) return false;
  const double eps = epsilon_of(*it.pair), drift = std::max(kUpdateDrift, kUpdateEpsilons * eps);
  std::vector<double> excesses;
  double change = 0, largest_change = 0, excess = 0;
  for (size_t i = 0; i < doubles(before).size(); ++i) {
    const double old = doubles(before)[i], value = doubles(wanted)[i];
    if (!std::isfinite(value - old)) continue;
    change += std::pow(value - old, 2);
    largest_change = std::max(largest_change, std::abs(value - old));
    const double own =
        std::abs(doubles(got)[i] - value) - kStoringEpsilons * eps * std::max(std::abs(old), std::abs(value));
    if (own > 0) excesses.push_back(own);
  }
  const auto strays = std::min(std::ssize(excesses),
                               static_cast<ptrdiff_t>(kStrayShare * static_cast<double>(numel(before))));
  std::ranges::nth_element(excesses, excesses.begin() + strays, std::greater<>());
  for (ptrdiff_t index = 0; index < std::ssize(excesses); ++index) {
    if (index >= strays || excesses[index] > kLargestStray * largest_change)
      excess += std::pow(excesses[index], 2);
  }
  return excess <= drift * drift * change;
}

// Whether the update reads a tensor like the parameter that nothing before has made, and that is not zero.
bool starts_with_state(const TrainingStep& step, const Slot& slot) {
  std::set<uint64_t> known;
  for (const Gradient* gradient : step.gradients)
    known.insert({step.storage_of(gradient->parameter), step.storage_of(gradient->gradient)});
  for (const Operator& op : step.update) {
    for (const Tensor& read : step.reads_of(op)) {
      if (!known.insert(step.storage_of(read)).second || read.geometry.shape != slot.geometry.shape) continue;
      if (const auto values = readable_values(*step.program, read);
          values && largest(to_doubles(*values)) > 0)
        return true;
    }
    for (const Tensor& written : op.written) known.insert(step.storage_of(written));
  }
  return false;
}

void add_numbers(const Value& value, std::set<double>& numbers) {
  if (value.kind == ValueKind::kFloat) numbers.insert(std::abs(value.real));
  for (const Value& item : value.items) add_numbers(item, numbers);
}

struct SideHistory {
  UpdateHistory history;
  std::set<double> numbers;  // that the updates of its last two steps have in common
  bool has_state = false;
};

SideHistory history_of(const TraceIndex& index, const ParameterPair& pair, Side side, size_t last) {
  SideHistory found{{{}, epsilon_of(pair)}};
  const ParameterPair::End& end = pair.end(side);
  std::set<double> earlier;
  for (size_t number = 0; number < std::min(last + kStepsAhead, TrainingStep::count(index)); ++number) {
    const TrainingStep step(index, number);
    const auto course = step.course_of(end.slot);
    if (!course || !course->gradient || !course->after) break;
    const auto sample = [&](const Tensor& tensor) {
      const Array values = paired_part(step, tensor, end);
      std::vector<double> some;
      for (int64_t i = 0; i < numel(values); i += (numel(values) / kFittedElements) | 1)
        some.push_back(doubles(values)[i]);
      return some;
    };
    found.history.steps.push_back(
        {sample(course->before), sample(*course->gradient), sample(*course->after)});
    if (number == 0) found.has_state = starts_with_state(step, end.slot);
    std::set<double> numbers;
    for (const Operator& op : step.update) {
      for (const Value& argument : op.arguments) add_numbers(argument, numbers);
    }
    found.numbers = numbers;
    if (number > 1) std::erase_if(found.numbers, [&](double value) { return !earlier.contains(value); });
    earlier = std::move(numbers);
  }
  return found;
}

// The candidate has the reference's rates, but each a step early or late.
UpdateKind kind_of(const RuleDifference& rules) {
  const auto follows = [](const std::vector<double>& early, const std::vector<double>& late) {
    const auto count = std::min(std::ssize(early), std::ssize(late) - 1);
    return count > 1 && std::equal(early.begin(), early.begin() + count, late.begin() + 1, is_same_rate);
  };
  if (rules.settings.size() != 1 || rules.settings[0].name != mistake::OptimizerSetting::kLearningRate)
    return UpdateKind::kSettings;
  return follows(rules.candidate.rates, rules.reference.rates)   ? UpdateKind::kScheduleAhead
         : follows(rules.reference.rates, rules.candidate.rates) ? UpdateKind::kScheduleBehind
                                                                 : UpdateKind::kSettings;
}

std::optional<Proof> explain_by_rules(const ParameterPair& pair, const UpdateFacts& facts,
                                      mistake::OtherUpdate& what) {
  const auto step = static_cast<size_t>(what.step);
  const SideHistory wanted = history_of(facts.reference, pair, Side::kReference, step),
                    got = history_of(facts.candidate, pair, Side::kCandidate, step);
  if (wanted.has_state != got.has_state) {
    what.kind = UpdateKind::kFreshState;
    what.side = wanted.has_state ? Side::kCandidate : Side::kReference;
    return std::nullopt;
  }
  std::vector<double> numbers(wanted.numbers.begin(), wanted.numbers.end());
  numbers.insert(numbers.end(), got.numbers.begin(), got.numbers.end());
  const auto rules = closest_rules(fit_rules(wanted.history, numbers), fit_rules(got.history, numbers), step);
  if (!rules || rules->settings.empty()) return std::nullopt;
  what.kind = kind_of(*rules);
  what.settings = rules->settings;
  return Proof{Proof::kReproduced, rules->candidate.residual};
}

}  // namespace

std::vector<const Trained*> differing_updates(const StepPair& steps) {
  std::vector<const Trained*> found;
  for (const Trained& it : steps.trained) {
    if (!has_same_update(steps, it)) found.push_back(&it);
  }
  return found;
}

Finding explain_updates(const StepPair& steps, const std::vector<const Trained*>& differing,
                        const UpdateFacts& facts) {
  const Trained& first = *differing[0];
  mistake::OtherUpdate what{UpdateKind::kUnrelated, first.pair->name, differing.size() - 1, Side::kCandidate,
                            steps.number};
  Explanation explanation{Cause::kOptimizer};
  if (first.reference.after && first.candidate.after) {
    explanation.proof = explain_by_rules(*first.pair, facts, what);
  } else {
    what.kind = UpdateKind::kLeftOut;
    what.side = first.reference.after ? Side::kCandidate : Side::kReference;
    explanation.proof = Proof();
  }
  explanation.what = what;
  const auto is_registered_and_updated = [](const Trained& it) {
    return it.pair->is_in_model.second && it.candidate.after;
  };
  if (!first.candidate.after && first.pair->is_in_model == std::pair(true, false) &&
      std::ranges::any_of(steps.trained, is_registered_and_updated))
    explanation = {Cause::kGradient,
                   mistake::OtherGradient{mistake::OtherGradient::kUnregistered, what.parameter, what.others},
                   Proof()};
  return finding_at(steps, differing, Phase::kUpdate, std::move(explanation),
                    new_values(steps, first, Side::kReference), new_values(steps, first, Side::kCandidate));
}

}  // namespace layerdiff
