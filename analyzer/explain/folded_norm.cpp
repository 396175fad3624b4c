// The candidate has folded a batch norm into the convolution before it, and one of the two is wrong.
#include <algorithm>
#include <numeric>

#include "analyzer/explain/hypotheses.h"
#include "analyzer/judge/recipe.h"

namespace layerdiff {
namespace {

NodeId node_of(const Step& step, Arg role) {
  return step.operand(role) != nullptr ? step.operand(role)->node : kNone;
}

Array filled(int64_t count, const auto& value_at) {
  Array array = make_array(DType::kFloat64, {count});
  for (int64_t i = 0; i < count; ++i) doubles(array)[i] = value_at(i);
  return array;
}

class Folding {
 public:
  Folding(Suspect& suspect, StepId convolution, StepId norm, const Step& folded)
      : suspect_(suspect),
        convolution_(convolution),
        norm_(norm),
        weight_(to_doubles(
            suspect.reference.values(node_of(suspect.reference.steps[convolution], Arg::kWeight)))),
        channels_(weight_.shape[0]),
        bias_(read(suspect.reference, suspect.reference.steps[convolution], Arg::kBias, 0)),
        gain_(of_norm(Arg::kWeight, 1)),
        shift_(of_norm(Arg::kBias, 0)),
        mean_(of_norm(Arg::kMean, 0)),
        variance_(of_norm(Arg::kVariance, 1)),
        got_weight_(read(suspect.candidate, folded, Arg::kWeight, 0)),
        got_bias_(read(suspect.candidate, folded, Arg::kBias, 0)),
        eps_(*norm_step().argument(Arg::kEpsilon)) {}

  std::optional<Explanation> explain() {
    const auto has_channels = [&](const Array& array) { return numel(array) == channels_; };
    if (got_weight_.shape != weight_.shape ||
        !std::ranges::all_of(std::array{bias_, gain_, shift_, mean_, variance_, got_bias_}, has_channels))
      return std::nullopt;
    if (deviation(weight_, got_weight_) == 0) return std::nullopt;  // the norm is missing, and not folded
    const Array expected =
        filled(channels_, [&](int64_t c) { return at(shift_, c) + centred(c) * factor(c); });
    return deviation(expected, got_bias_) <= kFoldingError ? wrong_convolution() : wrong_norm();
  }

 private:
  static double at(const Array& array, int64_t index) { return doubles(array)[index]; }
  const Step& norm_step() const { return suspect_.reference.steps[norm_]; }
  double centred(int64_t c) const { return at(bias_, c) - at(mean_, c); }
  double spread(int64_t c) const { return std::sqrt(at(variance_, c) + eps_.real); }
  double factor(int64_t c) const { return at(gain_, c) / spread(c); }
  int64_t row_size() const { return numel(weight_) / channels_; }

  Array read(const Program& program, const Step& step, Arg role, double absent) const {
    const NodeId node = node_of(step, role);
    return node != kNone ? to_doubles(program.values(node))
                         : filled(channels_, [&](int64_t) { return absent; });
  }
  Array of_norm(Arg role, double absent) const { return read(suspect_.reference, norm_step(), role, absent); }

  std::optional<Explanation> wrong_convolution() const {
    const Array unfolded = reshaped(filled(numel(weight_),
                                           [&](int64_t i) {
                                             return factor(i / row_size()) != 0
                                                        ? at(got_weight_, i) / factor(i / row_size())
                                                        : at(weight_, i);
                                           }),
                                    weight_.shape);
    const NodeId node = node_of(suspect_.reference.steps[convolution_], Arg::kWeight);
    const auto proof = deviation(weight_, unfolded) <= kFoldingError
                           ? std::nullopt
                           : suspect_.reference_reproduces({.values = {{node, unfolded}}});
    if (!proof) return std::nullopt;
    const mistake::Weights weights{{relate_weights(suspect_, convolution_, node, weight_, unfolded)}, true};
    return Explanation{Cause::kWeights, weights, proof, convolution_};
  }

  std::optional<Explanation> wrong_norm() const {
    const Array factors = filled(channels_, [&](int64_t c) {
      const auto row = doubles(weight_).subspan(c * row_size(), row_size());
      const double squares = std::inner_product(row.begin(), row.end(), row.begin(), 0.0);
      return squares > 0
                 ? std::inner_product(row.begin(), row.end(), &doubles(got_weight_)[c * row_size()], 0.0) /
                       squares
                 : factor(c);
    });
    if (auto explanation = wrong_eps(factors)) return explanation;
    const NodeId gain = node_of(norm_step(), Arg::kWeight), shift = node_of(norm_step(), Arg::kBias);
    if (gain == kNone || shift == kNone) return std::nullopt;
    const Array got_gain = filled(channels_, [&](int64_t c) { return at(factors, c) * spread(c); });
    const Array got_shift =
        filled(channels_, [&](int64_t c) { return at(got_bias_, c) - centred(c) * at(factors, c); });
    const auto proof = suspect_.reference_reproduces({.values = {{gain, got_gain}, {shift, got_shift}}});
    if (!proof) return std::nullopt;
    const bool scales = deviation(gain_, got_gain) > kFoldingError;
    const mistake::FoldedNorm folded{weight_name(suspect_.reference, norm_, scales ? gain : shift), scales};
    return Explanation{Cause::kWeights, folded, proof, norm_};
  }

  // The channel with the least variance shows it best.
  std::optional<Explanation> wrong_eps(const Array& factors) const {
    std::optional<int64_t> best;
    for (int64_t c = 0; c < channels_; ++c) {
      if (std::isnormal(static_cast<float>(at(factors, c))) &&
          (!best || at(variance_, c) < at(variance_, *best)))
        best = c;
    }
    if (!best) return std::nullopt;
    const double solved = std::pow(at(gain_, *best) / at(factors, *best), 2) - at(variance_, *best);
    const Value eps{.kind = ValueKind::kFloat, .real = to_digits(solved, 2)};
    const auto argument = static_cast<size_t>(&eps_ - norm_step().op->arguments.data());
    const auto proof = suspect_.reference_reproduces({.arguments = {{{norm_, argument}, eps}}});
    if (!proof) return std::nullopt;
    const mistake::Arguments arguments{{setting_of(norm_step(), argument, eps_, eps)}, true};
    return Explanation{Cause::kArgument, arguments, proof, norm_};
  }

  Suspect& suspect_;
  StepId convolution_, norm_;
  Array weight_;
  int64_t channels_;
  Array bias_, gain_, shift_, mean_, variance_, got_weight_, got_bias_;
  const Value& eps_;
};

}  // namespace

std::optional<Explanation> wrong_folded_norm(Suspect& suspect) {
  const auto is_convolution = [](const Program& program, StepId id) {
    const NodeId weight = id == kNone ? kNone : node_of(program.steps[id], Arg::kWeight);
    return weight != kNone && program.steps[id].is(Op::kConvolution) && program.has_values(weight) &&
           !program.shape(weight).empty() && program.numel(weight) > 0;
  };
  for (const StepId id : suspect.reference_steps) {
    const Step& norm = suspect.reference.steps[id];
    if (!norm.is(Op::kBatchNorm) || norm.parents.size() != 1 || suspect.matching.candidate_of(id) != kNone ||
        norm.argument(Arg::kEpsilon) == nullptr) {
      continue;
    }
    const StepId convolution = norm.parents[0], folded = suspect.matching.candidate_of(convolution);
    if (!is_convolution(suspect.reference, convolution) || !is_convolution(suspect.candidate, folded))
      continue;
    if (auto explanation = Folding(suspect, convolution, id, suspect.candidate.steps[folded]).explain())
      return explanation;
  }
  return std::nullopt;
}

}  // namespace layerdiff
