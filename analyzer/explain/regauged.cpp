// A port may reorder or rescale the units between two linear layers, if the second undoes that. Whatever else
// is wrong there shows only once it is taken out.
#include <algorithm>
#include <numeric>
#include <ranges>

#include "analyzer/explain/hypotheses.h"
#include "analyzer/judge/recipe.h"

namespace layerdiff {
namespace {

// One layer's weights on both sides, with a row for each of the units between the two layers.
struct Rows {
  NodeId node = kNone;
  bool is_transposed = false;  // from how the reference stores it
  Array wanted, got;

  int64_t units() const { return wanted.shape[0]; }
  std::span<double> row(const Array& matrix, int64_t unit) const {
    return doubles(matrix).subspan(unit * (numel(matrix) / units()), numel(matrix) / units());
  }
  double cosine(int64_t unit, int64_t other) const {
    const auto a = row(wanted, unit).first(std::min<size_t>(numel(wanted) / units(), kUnitProbes)),
               b = row(got, other).first(a.size());
    const auto dot = [](auto x, auto y) { return std::inner_product(x.begin(), x.end(), y.begin(), 0.0); };
    return dot(a, b) / std::sqrt(dot(a, a) * dot(b, b));
  }
  double factor() const { return std::sqrt(moments(got).squares / moments(wanted).squares); }

  Array undone(std::span<const int64_t> order, double scale) const {
    Array result = make_array(got.dtype, got.shape);
    for (int64_t unit = 0; unit < units(); ++unit)
      std::ranges::transform(row(got, order[unit]), row(result, unit).begin(),
                             [&](double value) { return value / scale; });
    return result;
  }
};

std::optional<Matrix> counterpart_matrix(const Suspect& suspect, StepId layer) {
  const StepId other = suspect.matching.candidate_of(layer);
  const auto wanted = matrix_of(suspect.reference, suspect.reference.steps[layer]);
  const auto got =
      wanted && other != kNone ? matrix_of(suspect.candidate, suspect.candidate.steps[other]) : std::nullopt;
  return wanted && got && got->features == wanted->features && got->inputs == wanted->inputs ? got
                                                                                             : std::nullopt;
}

std::optional<Rows> rows_of(const Suspect& suspect, StepId layer, bool by_inputs) {
  const auto wanted = matrix_of(suspect.reference, suspect.reference.steps[layer]),
             got = counterpart_matrix(suspect, layer);
  if (!wanted || !got) return std::nullopt;
  const auto a = readable_values(suspect.reference, wanted->node),
             b = readable_values(suspect.candidate, got->node);
  if (!a || !b || is_complex(a->dtype) || is_complex(b->dtype)) return std::nullopt;
  const auto turns = [&](const Matrix& matrix) { return (matrix.feature_dim == 1) != by_inputs; };
  return Rows{wanted->node, turns(*wanted), to_doubles(turns(*wanted) ? transposed(*a) : *a),
              to_doubles(turns(*got) ? transposed(*b) : *b)};
}

// The reference's bias, and the candidate's values for it.
std::pair<NodeId, std::optional<Array>> bias_of(const Suspect& suspect, StepId layer) {
  const Operand* bias = suspect.reference.steps[layer].operand(Arg::kBias);
  if (bias == nullptr) return {kNone, std::nullopt};
  const auto shares = suspect.matching.shares_of(layer);
  const StepId other = suspect.matching.candidate_of(layer),
               added = shares.empty() ? suspect.matching.bias_after(other) : shares[0].bias;
  for (const Operand& operand : suspect.candidate.steps[added != kNone ? added : other].operands) {
    const bool is_bias = suspect.candidate.is_stored(operand.node) &&
                         suspect.candidate.numel(operand.node) == suspect.reference.numel(bias->node);
    if (const auto values = is_bias ? readable_values(suspect.candidate, operand.node) : std::nullopt)
      return {bias->node, reshaped(to_doubles(*values), suspect.reference.shape(bias->node))};
  }
  return {bias->node, std::nullopt};
}

// The next linear layer, if all that lies before it treats each unit alone.
StepId next_layer(const Program& program, StepId layer) {
  const std::vector<StepId> later = reach(program, {layer}, &Step::children, [&](StepId id) {
    return !program.steps[id].has_weights() &&
           program.numel(program.result(id)) == program.numel(program.result(layer));
  });
  const auto next = std::ranges::find_if(later, [&](StepId id) { return program.steps[id].has_weights(); });
  return next == later.end() ? kNone : *next;
}

// For each of the reference's units, the candidate's. Empty unless both layers agree on it.
std::vector<int64_t> unit_order(const Rows& first, const Rows& last) {
  std::vector<int64_t> order;
  for (int64_t unit = 0; unit < first.units(); ++unit) {
    const auto likeness = [&](int64_t other) {
      return std::min(first.cosine(unit, other), last.cosine(unit, other));
    };
    const int64_t best = likeness(unit) > kSameUnit
                             ? unit
                             : std::ranges::max(std::views::iota(int64_t{0}, first.units()), {}, likeness);
    if (!(likeness(best) > kSameUnit)) return {};
    order.push_back(best);
  }
  return order;
}

// 1 unless the second layer all but undoes the first one's factor. Then that which leaves fewest weights
// wrong.
double unit_scale(const Rows& first, const Rows& last, const std::optional<Rows>& bias,
                  std::span<const int64_t> order) {
  const double up = first.factor(), down = last.factor();
  if (!(2 * std::abs(std::log(up * down)) < std::abs(std::log(up)))) return 1;
  const auto right_weights = [&](double scale) {
    const auto is_right = [&](const Rows& rows, double by) {
      return int{deviation(rows.wanted, rows.undone(order, by)) <= kExactRelation};
    };
    return is_right(first, scale) + is_right(last, 1 / scale) + (bias ? is_right(*bias, scale) : 0);
  };
  return std::ranges::max({up, 1 / down}, {}, right_weights);
}

std::optional<Regauged> regauged(Suspect& suspect, StepId layer) {
  const StepId next = counterpart_matrix(suspect, layer) ? next_layer(suspect.reference, layer) : kNone;
  if (next == kNone || !counterpart_matrix(suspect, next) ||
      same_weights(suspect.pair, suspect.matching, next, suspect.matching.candidate_of(next)))
    return std::nullopt;
  const auto first = rows_of(suspect, layer, false), last = rows_of(suspect, next, true);
  if (!first || !last || first->units() != last->units()) return std::nullopt;
  const std::vector<int64_t> order = unit_order(*first, *last);
  if (order.empty()) return std::nullopt;
  const auto [bias_node, offered] = bias_of(suspect, layer);
  const auto own = offered ? readable_values(suspect.reference, bias_node) : std::nullopt;
  const auto bias = own && offered && own->shape == Shape{first->units()}
                        ? std::optional(Rows{bias_node, false, to_doubles(*own), *offered})
                        : std::nullopt;
  const double scale = unit_scale(*first, *last, bias, order);
  if (scale == 1 && std::ranges::is_sorted(order)) return std::nullopt;

  Regauged result{
      next,
      {bias_of(suspect, next), {bias_node, bias ? std::optional(bias->undone(order, scale)) : std::nullopt}}};
  for (const auto& [rows, by] : {std::pair(*first, scale), {*last, 1 / scale}})
    result.weights[rows.node] =
        rows.is_transposed ? transposed(rows.undone(order, by)) : rows.undone(order, by);
  return result;
}

}  // namespace

std::optional<Regauged> regauged_layers(Suspect& suspect) {
  for (const StepId id : suspect.reference_steps | std::views::take(kMaxOperandsTried)) {
    if (auto layers = regauged(suspect, id)) return layers;
  }
  return std::nullopt;
}

}  // namespace layerdiff
