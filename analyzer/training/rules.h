// The update rules that are known, and which of them give a parameter's recorded values.
#pragma once

#include <array>

#include "analyzer/explain/mistakes.h"

namespace layerdiff {

struct UpdateRule {
  enum Family : uint8_t { kSgd, kAdam, kAdamW, kRmsProp, kAdagrad } family = kSgd;
  double momentum = 0;  // or Adam's first beta
  double dampening = 0;
  double smoothing = 0;  // Adam's second beta, or RMSprop's alpha
  double eps = 0;
  double weight_decay = 0;
  bool is_variant = false;  // Nesterov's, AMSGrad or centred
};

// Some elements of one parameter, from the first step on.
struct UpdateHistory {
  struct Entry {
    std::vector<double> before, gradient, after;
  };
  std::vector<Entry> steps;
  double epsilon = 0;  // of the parameter's dtype
};

struct FittedRule {
  UpdateRule rule;
  std::vector<double> rates;  // one for each step
  double residual = 0;
};

// Those that reproduce every step, starting from no state. Each setting is among `numbers` or their
// complements to 1, but for the learning rates and AdamW's decay, which are solved for.
std::vector<FittedRule> fit_rules(const UpdateHistory& history, const std::vector<double>& numbers);

struct RuleDifference {
  FittedRule reference, candidate;
  std::vector<mistake::OptimizerSetting> settings;
};

// The two rules that differ in the fewest settings, with the learning rate of that step. Empty if a side has
// no rule.
std::optional<RuleDifference> closest_rules(const std::vector<FittedRule>& reference,
                                            const std::vector<FittedRule>& candidate, size_t step);

bool is_same_rate(double a, double b);

}  // namespace layerdiff
