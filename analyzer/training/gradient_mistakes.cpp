// How the gradients that differ relate to the right ones.
#include <cctype>

#include "analyzer/training/gradients.h"

namespace layerdiff {
namespace {

using Kind = mistake::OtherGradient::Kind;
using enum Side;

Side opposite(Side side) { return side == kReference ? kCandidate : kReference; }

// Why a parameter has no gradient, from how the forward pass read it.
Kind reason_for_none(const TrainingStep& step, const Slot& slot) {
  Kind kind = Kind::kNotTracked;
  for (const Operator* op : step.forward) {
    size_t count = 0;
    step.for_each_operand(*op, [&](const Tensor& tensor, size_t) {
      const bool is_tracked = (op->tracking.operands & Tracking::bit(count++)) != 0;
      if (op->tracking.sequence == 0 || op->written.empty() || step.storage_of(tensor) != slot.storage ||
          kind == Kind::kDetached)
        return;
      kind = is_tracked ? Kind::kDetached : Kind::kFrozen;
    });
  }
  return kind;
}

// The last one before an event that the other side never runs. ATen's own are numbered.
std::string custom_function_before(const TrainingStep& step, size_t arrival, const TrainingStep& other) {
  const auto function_of = [](const Event& event) {
    const auto* node = std::get_if<Backward>(&event);
    return node != nullptr && node->sequence != 0 ? node->function : "";
  };
  std::string found;
  for (const Event& event : std::span(step.program->trace.events).first(arrival)) {
    const std::string name = function_of(event);
    if (!name.empty() && std::isdigit(static_cast<unsigned char>(name.back())) == 0 &&
        std::ranges::count(other.program->trace.events, name, function_of) == 0)
      found = name;
  }
  return found;
}

class GradientExplainer {
 public:
  GradientExplainer(const StepPair& steps, const GradientGauge& gauge, const GradientFacts& facts)
      : steps_(steps),
        gauge_(gauge),
        facts_(facts),
        raw_(gauge.differing(&Course::raw_gradient)),
        at_step_(gauge.differing(&Course::gradient)) {}

  Finding explain() && {
    for (const Side side : {kCandidate, kReference}) {
      if (auto found = missing(side)) return *found;
    }
    if (raw_.empty() || facts_.ranks > 1) {
      if (auto found = treated()) return *found;
    }
    for (const Side side : {kCandidate, kReference}) {
      if (auto found = accumulated(side)) return *found;
    }
    // Clipping spreads a mistake to all gradients, and a loss scale on one side touches all raw ones.
    const bool is_at_step = raw_.empty() || at_step_.size() < raw_.size();
    const auto& all = is_at_step ? at_step_ : raw_;
    const Which which = is_at_step ? &Course::gradient : &Course::raw_gradient;
    const auto scale = common_factor(all, which);
    const double wanted = steps_.reference.loss(), got = steps_.candidate.loss();
    if (!raw_.empty() && std::abs(got - wanted) > gauge_.allowance() * std::abs(wanted) &&
        facts_.ranks == 1) {
      const bool follows = scale && std::abs(got / wanted / scale->first - 1) <= gauge_.allowance();
      return follows
                 ? loss_finding(steps_, {wanted, got, scale->first}, Proof{Proof::kReproduced, scale->second})
                 : loss_finding(steps_, {wanted, got}, std::nullopt);
    }
    mistake::OtherGradient what{scale ? Kind::kScaled : Kind::kUnrelated};
    what.figures = {1, scale ? scale->first : 1};
    what.function = custom_function_before(steps_.candidate, all[0]->candidate.arrival, steps_.reference);
    return found_in(all, which, what, scale ? std::optional(scale->second) : std::nullopt);
  }

 private:
  Finding found_in(const std::vector<const Trained*>& all, Which which, mistake::OtherGradient what,
                   std::optional<double> residual) const {
    what.parameter = all[0]->pair->name;
    what.others = all.size() - 1;
    const auto proof = residual ? std::optional(Proof{Proof::kReproduced, *residual}) : std::nullopt;
    return finding_at(steps_, all, Phase::kBackward, {Cause::kGradient, std::move(what), proof},
                      steps_.values(*all[0], kReference, which), steps_.values(*all[0], kCandidate, which));
  }

  // The largest error that is left by a change to the reference's gradients. Empty if that explains little.
  std::optional<double> residual_after(const std::vector<const Trained*>& all, Which which,
                                       const auto& change) const {
    double residual = 0;
    for (const Trained* it : all) {
      const Array wanted = steps_.values(*it, kReference, which), got = steps_.values(*it, kCandidate, which);
      const double left = gauge_.error(*it, which, change(*it, wanted), got);
      if (!(left <= gauge_.allowance())) return std::nullopt;
      residual = std::max(residual, left);
    }
    return residual;
  }

  // With the residual.
  std::optional<std::pair<double, double>> common_factor(const std::vector<const Trained*>& all,
                                                         Which which) const {
    double product = 0, squares = 0;
    bool is_noise = true;
    for (const Trained* it : all) {
      const Array wanted = steps_.values(*it, kReference, which);
      is_noise = is_noise && gauge_.error(*it, which, wanted, make_zeros(wanted.dtype, wanted.shape)) <=
                                 gauge_.allowance();
      product += dot(wanted, steps_.values(*it, kCandidate, which));
      squares += dot(wanted, wanted);
    }
    if (is_noise) return std::nullopt;  // any factor would fit
    const double factor = product / squares;
    // The floor for noise belongs to the reference's scale.
    double residual = 0;
    for (const Trained* it : all) {
      const Array undone =
          mapped(steps_.values(*it, kCandidate, which), [&](double value) { return value / factor; });
      residual = std::max(residual, gauge_.error(*it, which, steps_.values(*it, kReference, which), undone));
    }
    return residual <= gauge_.allowance() ? std::optional(std::pair(factor, residual)) : std::nullopt;
  }

  std::optional<Finding> missing(Side side) const {
    std::vector<const Trained*> all;
    std::ranges::copy_if(at_step_, std::back_inserter(all),
                         [&](const Trained* it) { return !it->course(side).gradient; });
    if (all.empty()) return std::nullopt;
    std::ranges::stable_sort(all, {}, [&](const Trained* it) { return it->course(opposite(side)).arrival; });
    mistake::OtherGradient what{reason_for_none(steps_.step(side), all[0]->pair->end(side).slot)};
    what.side = side;
    return found_in(all, &Course::gradient, what, 0);
  }

  std::optional<Finding> accumulated(Side side) const {
    if (facts_.earlier == nullptr || raw_.empty()) return std::nullopt;
    const auto residual =
        residual_after(raw_, &Course::raw_gradient, [&](const Trained& it, const Array& wanted) {
          const auto before = std::ranges::find(facts_.earlier->trained, it.pair, &Trained::pair);
          if (before == facts_.earlier->trained.end()) return wanted;
          return combined(wanted, side == kCandidate ? 1 : -1,
                          facts_.earlier->values(*before, side, &Course::gradient));
        });
    mistake::OtherGradient what{Kind::kAccumulated};
    what.side = side;
    return residual ? std::optional(found_in(raw_, &Course::raw_gradient, what, residual)) : std::nullopt;
  }

  // The norm and the largest element of all of a side's gradients.
  std::pair<double, double> extent(Side side, Which which) const {
    double squares = 0, most = 0;
    for (const Trained& it : steps_.trained) {
      const Array values = steps_.values(it, side, which);
      squares += dot(values, values);
      most = std::max(most, largest(values));
    }
    return {std::sqrt(squares), most};
  }

  // Between the backward pass and the optimiser.
  std::optional<Finding> treated() const {
    const auto scale = common_factor(at_step_, &Course::gradient);
    const auto ranks = static_cast<double>(facts_.ranks);
    mistake::OtherGradient what;
    if (scale && ranks > 1 &&
        std::abs(std::max(scale->first, 1 / scale->first) / ranks - 1) <= gauge_.allowance()) {
      what = {.kind = Kind::kNotAveraged,
              .side = scale->first > 1 ? kCandidate : kReference,
              .figures = {1, scale->first}};
      return found_in(at_step_, &Course::gradient, what, scale->second);
    }
    if (!raw_.empty()) return std::nullopt;
    const auto limit = [&](Side side, double std::pair<double, double>::* figure) {
      const double before = extent(side, &Course::raw_gradient).*figure,
                   after = extent(side, &Course::gradient).*figure;
      return after < before * (1 - gauge_.allowance()) ? after : INFINITY;
    };
    const auto figure = scale ? &std::pair<double, double>::first : &std::pair<double, double>::second;
    what = {.kind = scale ? Kind::kClippedByNorm : Kind::kClippedByValue,
            .figures = {limit(kReference, figure), limit(kCandidate, figure)}};
    if (what.figures.first == what.figures.second) return std::nullopt;
    const auto residual =
        scale ? scale->second
              : residual_after(at_step_, &Course::gradient, [&](const Trained& it, const Array&) {
                  return mapped(steps_.values(it, kReference, &Course::raw_gradient), [&](double value) {
                    return std::clamp(value, -what.figures.second, what.figures.second);
                  });
                });
    return residual ? std::optional(found_in(at_step_, &Course::gradient, what, residual)) : std::nullopt;
  }

  const StepPair& steps_;
  const GradientGauge& gauge_;
  const GradientFacts& facts_;
  const std::vector<const Trained*> raw_, at_step_;
};

}  // namespace

Finding explain_gradients(const StepPair& steps, const GradientGauge& gauge, const GradientFacts& facts) {
  return GradientExplainer(steps, gauge, facts).explain();
}

}  // namespace layerdiff
