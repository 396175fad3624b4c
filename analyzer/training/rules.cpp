#include "analyzer/training/rules.h"

#include <cmath>
#include <set>

namespace layerdiff {
namespace {

using enum UpdateRule::Family;
using SettingName = mistake::OptimizerSetting::Name;

// Of one element.
struct RuleState {
  double momentum = 0, squares = 0, other = 0;
};

// What the learning rate multiplies, as torch.optim documents it. Steps count from 1.
double direction(const UpdateRule& rule, double step, double parameter, double gradient, RuleState& state) {
  if (rule.family != kAdamW) gradient += rule.weight_decay * parameter;
  if (rule.family == kSgd) {
    state.momentum = rule.momentum * state.momentum + (step == 1 ? 1 : 1 - rule.dampening) * gradient;
    return rule.is_variant ? gradient + rule.momentum * state.momentum : state.momentum;
  }
  if (rule.family == kAdagrad) return gradient / (std::sqrt(state.squares += gradient * gradient) + rule.eps);
  state.squares = std::lerp(gradient * gradient, state.squares, rule.smoothing);
  if (rule.family == kRmsProp) {
    if (rule.is_variant) state.other = std::lerp(gradient, state.other, rule.smoothing);
    return state.momentum = rule.momentum * state.momentum +
                            gradient / (std::sqrt(state.squares - state.other * state.other) + rule.eps);
  }
  state.momentum = std::lerp(gradient, state.momentum, rule.momentum);
  state.other = rule.is_variant ? std::max(state.other, state.squares) : state.squares;
  return state.momentum / (1 - std::pow(rule.momentum, step)) /
         (std::sqrt(state.other / (1 - std::pow(rule.smoothing, step))) + rule.eps);
}

std::optional<FittedRule> fit(const UpdateRule& rule, const UpdateHistory& history) {
  FittedRule fitted{rule};
  std::vector<RuleState> states(history.steps[0].before.size());
  std::vector<double> directions(states.size());
  double decays = 0, rates = 0;
  for (const auto& [before, gradient, after] : history.steps) {
    // Least squares for the rate, and for AdamW's shrinking.
    double dd = 0, dp = 0, pp = 0, dc = 0, pc = 0, cc = 0;
    for (size_t i = 0; i < states.size(); ++i) {
      const double d = directions[i] =
          direction(rule, static_cast<double>(fitted.rates.size() + 1), before[i], gradient[i], states[i]);
      const double p = before[i], c = before[i] - after[i];
      dd += d * d, dp += d * p, pp += p * p, dc += d * c, pc += p * c, cc += c * c;
    }
    const double shrinking = rule.family == kAdamW && pp > 0 ? (dd * pc - dp * dc) / (dd * pp - dp * dp) : 0;
    const double rate = dd > 0 ? (dc - shrinking * dp) / dd : 0;
    double left = 0;
    for (size_t i = 0; i < states.size(); ++i)
      left += std::pow(before[i] - after[i] - rate * directions[i] - shrinking * before[i], 2);
    if (!(std::sqrt(left) <= kUpdateDrift * std::sqrt(cc) + history.epsilon * std::sqrt(pp)))
      return std::nullopt;
    fitted.rates.push_back(rate);
    fitted.residual = std::max(fitted.residual, cc > 0 ? std::sqrt(left / cc) : 0);
    decays += shrinking * pp, rates += rate * pp;
  }
  if (rule.family != kAdamW) return fitted;
  fitted.rule.weight_decay = to_digits(decays / rates, 3);
  return fitted.rule.weight_decay > 0 ? std::optional(fitted) : std::nullopt;
}

// Each rule with each of the values for one setting.
void vary(std::vector<UpdateRule>& rules, auto UpdateRule::* setting, const auto& values) {
  std::vector<UpdateRule> varied;
  for (UpdateRule rule : rules) {
    for (const auto value : values) {
      rule.*setting = value;
      varied.push_back(rule);
    }
  }
  rules = std::move(varied);
}

std::vector<UpdateRule> rules_of(UpdateRule::Family family, const std::vector<double>& numbers) {
  std::set<double> shares{0}, decays{0}, small{0};
  for (const double number : numbers) {
    if (!(number > 0 && number < 1)) continue;
    decays.insert(to_digits(number, kTypedDigits));
    if (number <= kLargestEps) small.insert(to_digits(number, kTypedDigits));
    for (const double share : {to_digits(number, kTypedDigits), to_digits(1 - number, kTypedDigits)}) {
      if (share >= kLargestEps && share < 1) shares.insert(share);
    }
  }
  std::vector<UpdateRule> rules{{family}};
  if (family != kAdamW) vary(rules, &UpdateRule::weight_decay, decays);
  if (family != kAdagrad) vary(rules, &UpdateRule::momentum, shares);
  if (family != kAdagrad) vary(rules, &UpdateRule::is_variant, std::array{false, true});
  if (family != kAdagrad)
    vary(rules, family == kSgd ? &UpdateRule::dampening : &UpdateRule::smoothing, shares);
  if (family != kSgd) vary(rules, &UpdateRule::eps, small);
  std::erase_if(rules, [](const UpdateRule& rule) {
    return rule.family == kSgd && rule.momentum == 0 && (rule.is_variant || rule.dampening != 0);
  });
  return rules;
}

std::vector<mistake::OptimizerSetting> differences(const FittedRule& reference, const FittedRule& candidate,
                                                   size_t step) {
  const UpdateRule &a = reference.rule, &b = candidate.rule;
  std::vector<mistake::OptimizerSetting> settings;
  const auto add = [&](SettingName name, double wanted, double got) {
    if (wanted != got) settings.push_back({name, wanted, got});
  };
  const auto is_adam = [](const UpdateRule& rule) { return rule.family == kAdam || rule.family == kAdamW; };
  const bool is_akin = a.family == b.family || (is_adam(a) && is_adam(b));
  // With no decay, Adam and AdamW are one rule.
  if (!is_akin || (a.weight_decay != 0 && b.weight_decay != 0)) add(SettingName::kRule, a.family, b.family);
  if (!is_same_rate(reference.rates[step], candidate.rates[step]))
    add(SettingName::kLearningRate, reference.rates[step], candidate.rates[step]);
  if (!is_akin) return settings;
  add(is_adam(a) ? SettingName::kBeta1 : SettingName::kMomentum, a.momentum, b.momentum);
  add(SettingName::kDampening, a.dampening, b.dampening);
  add(is_adam(a) ? SettingName::kBeta2 : SettingName::kAlpha, a.smoothing, b.smoothing);
  add(SettingName::kEps, a.eps, b.eps);
  add(SettingName::kWeightDecay, to_digits(a.weight_decay, 3), to_digits(b.weight_decay, 3));
  add(is_adam(a)         ? SettingName::kAmsgrad
      : a.family == kSgd ? SettingName::kNesterov
                         : SettingName::kCentered,
      a.is_variant ? 1 : 0, b.is_variant ? 1 : 0);
  return settings;
}

// A rate that changes in each step can make up for a wrong setting.
size_t rate_changes(const FittedRule& fitted) {
  size_t count = 0;
  for (size_t step = 1; step < fitted.rates.size(); ++step)
    count += size_t{!is_same_rate(fitted.rates[step - 1], fitted.rates[step])};
  return count;
}

}  // namespace

bool is_same_rate(double a, double b) { return std::abs(a - b) <= kSameRate * std::abs(a); }

std::vector<FittedRule> fit_rules(const UpdateHistory& history, const std::vector<double>& numbers) {
  std::vector<FittedRule> found;
  if (history.steps.empty()) return found;
  for (const UpdateRule::Family family : {kSgd, kAdam, kAdamW, kRmsProp, kAdagrad}) {
    for (const UpdateRule& rule : rules_of(family, numbers)) {
      if (auto fitted = fit(rule, history)) found.push_back(std::move(*fitted));
    }
  }
  std::ranges::stable_sort(found, {}, &FittedRule::residual);
  // One that only comes close is no rival to one that leaves nothing but rounding.
  const auto is_worse = [&](const FittedRule& fitted) { return fitted.residual > 2 * found[0].residual; };
  found.erase(std::ranges::find_if(found, is_worse), found.end());
  // AdamW's decay is solved for, and takes up some rounding where there is none.
  if (std::ranges::any_of(
          found, [](const FittedRule& it) { return it.rule.family == kAdam && it.rule.weight_decay == 0; }))
    std::erase_if(found, [](const FittedRule& it) { return it.rule.family == kAdamW; });
  if (found.size() > kMaxRulesKept) found.resize(kMaxRulesKept);
  return found;
}

std::optional<RuleDifference> closest_rules(const std::vector<FittedRule>& reference,
                                            const std::vector<FittedRule>& candidate, size_t step) {
  std::optional<RuleDifference> best;
  std::tuple<bool, size_t, size_t> least;
  for (const FittedRule& wanted : reference) {
    for (const FittedRule& got : candidate) {
      if (step >= std::min(wanted.rates.size(), got.rates.size())) return std::nullopt;
      auto settings = differences(wanted, got, step);
      const std::tuple cost(wanted.rule.family != got.rule.family, settings.size(),
                            rate_changes(wanted) + rate_changes(got));
      if (best && cost >= least) continue;
      best = {wanted, got, std::move(settings)};
      least = cost;
    }
  }
  return best;
}

}  // namespace layerdiff
