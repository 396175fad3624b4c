#include "analyzer/explain/opened_attention.h"

#include <algorithm>
#include <numeric>

#include "analyzer/judge/recipe.h"

namespace layerdiff {
namespace {

std::optional<Array> as_heads(const std::optional<Array>& array) {
  if (!array || array->shape.size() < 2 || array->dtype != DType::kFloat64 || numel(*array) == 0)
    return std::nullopt;
  const int64_t rows = array->shape.end()[-2], columns = array->shape.back();
  return reshaped(*array, {numel(*array) / (rows * columns), rows, columns});
}

// Grouped queries share their keys and values.
std::optional<Array> repeated(const std::optional<Array>& array, int64_t heads) {
  if (!array || heads % array->shape[0] != 0) return std::nullopt;
  const Shape& shape = array->shape;
  const Geometry view{
      array->dtype, {shape[0], heads / shape[0], shape[1] * shape[2]}, {shape[1] * shape[2], 0, 1}};
  return reshaped(project(*array, Geometry::contiguous(array->dtype, shape), view),
                  {heads, shape[1], shape[2]});
}

class Opener {
 public:
  Opener(Trial& trial, bool of_reference)
      : trial_(trial),
        of_reference_(of_reference),
        program_(of_reference ? trial.reference : trial.candidate),
        steps_(of_reference ? trial.reference_steps : trial.candidate_steps) {}

  std::optional<Attention> open() {
    for (const StepId id : steps_) {
      if (id < (of_reference_ ? trial_.run_pair.run->steps.front() : trial_.run_pair.candidate_entry))
        continue;
      if (program_.steps[id].is(Op::kAttention)) return fused(id);
      if (program_.steps[id].is(Op::kSoftmax)) return written_out(id);
    }
    return std::nullopt;
  }

 private:
  std::optional<Array> value(NodeId node) const {
    return of_reference_ ? trial_.reference_value(node) : trial_.candidate_value(node);
  }
  bool is_in_region(StepId id) const { return std::ranges::binary_search(steps_, id); }

  static bool fits(const Attention& parts) {
    return parts.queries && parts.keys && parts.values && parts.queries->shape[2] == parts.keys->shape[2] &&
           parts.keys->shape[1] == parts.values->shape[1] &&
           numel(*parts.queries) * parts.keys->shape[1] <= kMaxMultiplications;
  }

  std::optional<Attention> fused(StepId id) const {
    const Step& step = program_.steps[id];
    if (step.operands.size() < 3) return std::nullopt;
    Attention parts{id, step.result(), {}, as_heads(value(step.operands[0].node))};
    if (!parts.queries) return std::nullopt;
    parts.keys = repeated(as_heads(value(step.operands[1].node)), parts.queries->shape[0]);
    parts.values = repeated(as_heads(value(step.operands[2].node)), parts.queries->shape[0]);
    if (!fits(parts) || !parts.keys) return std::nullopt;
    const Value *scale = step.argument(Arg::kScale), *causal = step.argument(Arg::kIsCausal);
    parts.scale = (scale != nullptr ? as_number(*scale) : std::nullopt)
                      .value_or(1 / std::sqrt(parts.queries->shape[2]));
    parts.scores = raw_scores(*parts.queries, *parts.keys);
    parts.bias = make_zeros(DType::kFloat64, parts.scores.shape);
    if (step.operands.size() > 3 && !add_mask(step, parts)) return std::nullopt;
    const auto scores = doubles(parts.scores), bias = doubles(parts.bias);
    for (int64_t i = 0; i < std::ssize(scores); ++i) {
      const bool is_future = i % parts.key_count() > i / parts.key_count() % parts.query_count();
      if (is_future && causal != nullptr && causal->integer != 0) bias[i] = -INFINITY;
      scores[i] = scores[i] * parts.scale + bias[i];
    }
    return parts;
  }

  bool add_mask(const Step& step, Attention& parts) const {
    const auto mask = value(step.operands[3].node);
    Shape shape = program_.shape(step.operands[0].node);
    shape.back() = parts.key_count();
    if (!mask || mask->shape.size() > shape.size() || numel(shape) != numel(parts.bias)) return false;
    const Geometry stored = Geometry::contiguous(DType::kFloat64, mask->shape);
    Geometry broadcast{DType::kFloat64, shape, Shape(shape.size())};
    for (size_t dim = 0, skipped = shape.size() - stored.shape.size(); dim < stored.shape.size(); ++dim) {
      if (stored.shape[dim] == shape[skipped + dim]) broadcast.strides[skipped + dim] = stored.strides[dim];
    }
    const Array spread = project(to_doubles(*mask), stored, broadcast);
    std::ranges::transform(doubles(spread), doubles(parts.bias).begin(), [&](double entry) {
      return mask->dtype != DType::kBool ? entry : entry != 0 ? 0 : -INFINITY;
    });
    return true;
  }

  // The product that gives the scores, and the constants applied to it on the way.
  StepId scores_product(StepId id, double& scale) const {
    for (int left = kMaxStepsBetween; left > 0 && !program_.steps[id].is(Op::kProduct); --left) {
      const Step& step = program_.steps[id];
      const bool scales = step.is(Op::kMultiply | Op::kDivide) && step.op->arguments.size() > 1;
      if (const auto factor = scales ? as_number(plain_value(program_, step, 1)) : std::nullopt)
        scale *= step.is(Op::kMultiply) ? *factor : 1 / *factor;
      const auto parent = std::ranges::find_if(
          step.parents, [&](StepId other) { return program_.steps[other].follows_layer; });
      if (parent == step.parents.end() || !is_in_region(*parent)) return kNone;
      id = *parent;
    }
    return program_.steps[id].is(Op::kProduct) && program_.steps[id].operands.size() == 2 ? id : kNone;
  }

  std::optional<Attention> written_out(StepId id) const {
    const Step& softmax = program_.steps[id];
    const auto scores = softmax.operands.empty() ? std::nullopt : as_heads(value(softmax.operands[0].node));
    if (!scores) return std::nullopt;
    Attention scores_alone{id, kNone, *scores};
    Attention parts = scores_alone;
    const StepId before = scores_product(id, parts.scale),
                 after = softmax.children.empty() ? kNone : softmax.children[0];
    if (before == kNone || !is_in_region(after) || !program_.steps[after].is(Op::kProduct) ||
        program_.steps[after].operands.size() != 2) {
      return scores_alone;
    }
    parts.result = program_.result(after);
    parts.queries = as_heads(value(program_.steps[before].operands[0].node));
    if (const auto columns = as_heads(value(program_.steps[before].operands[1].node)))
      parts.keys = repeated(permuted(*columns, std::array<size_t, 3>{0, 2, 1}), parts.heads());
    parts.values = repeated(as_heads(value(program_.steps[after].operands[1].node)), parts.heads());
    if (!fits(parts) || !parts.queries || !parts.keys || parts.queries->shape[0] != parts.heads())
      return scores_alone;
    parts.bias = raw_scores(*parts.queries, *parts.keys);
    if (parts.bias.shape != scores->shape) return scores_alone;
    std::ranges::transform(doubles(*scores), doubles(parts.bias), doubles(parts.bias).begin(),
                           [&](double score, double raw) { return score - raw * parts.scale; });
    return parts;
  }

  Trial& trial_;
  bool of_reference_;
  const Program& program_;
  const std::vector<StepId>& steps_;
};

}  // namespace

std::optional<Attention> open_attention(Trial& trial, bool of_reference) {
  return Opener(trial, of_reference).open();
}

Array raw_scores(const Array& queries, const Array& keys) {
  const int64_t count = queries.shape[1], channels = queries.shape[2], key_count = keys.shape[1];
  Array scores = make_array(DType::kFloat64, {queries.shape[0], count, key_count});
  const auto into = doubles(scores);
  const double *all_queries = doubles(queries).data(), *all_keys = doubles(keys).data();
  for (int64_t row = 0; row < queries.shape[0] * count; ++row) {
    const double *query = all_queries + row * channels, *key = all_keys + row / count * key_count * channels;
    for (int64_t position = 0; position < key_count; ++position, key += channels)
      into[row * key_count + position] = std::inner_product(query, query + channels, key, 0.0);
  }
  return scores;
}

Array attend(const Attention& attention) {
  const Array values = attention.values.value_or(Array());
  const Array scores = raw_scores(attention.queries.value_or(Array()), attention.keys.value_or(Array()));
  const int64_t key_count = attention.key_count(), channels = values.shape[2];
  Array result = make_zeros(DType::kFloat64, {attention.heads(), attention.query_count(), channels});
  const auto all_scores = doubles(scores), bias = doubles(attention.bias), all_values = doubles(values),
             into = doubles(result);
  for (int64_t row = 0; row < attention.heads() * attention.query_count(); ++row) {
    const auto weights = all_scores.subspan(row * key_count, key_count);
    for (int64_t key = 0; key < key_count; ++key)
      weights[key] = weights[key] * attention.scale + bias[row * key_count + key];
    const double largest = std::ranges::max(weights);
    double sum = 0;
    for (double& weight : weights) sum += weight = std::exp(weight - largest);
    const double* value = &all_values[row / attention.query_count() * key_count * channels];
    for (const double weight : weights) {
      for (int64_t channel = 0; channel < channels; ++channel)
        into[row * channels + channel] += weight / sum * *value++;
    }
  }
  return result;
}

}  // namespace layerdiff
