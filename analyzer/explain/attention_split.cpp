// The candidate cuts the same values into other heads, or takes the batch for the sequence.
#include <algorithm>
#include <numeric>

#include "analyzer/explain/opened_attention.h"

namespace layerdiff {
namespace {

// Views the values as [a, b, c, rest], and exchanges b with c, or with a.
Array exchanged(const Array& values, Shape shape, bool with_first) {
  shape.push_back(numel(values) / numel(shape));
  return permuted(reshaped(values, shape),
                  with_first ? std::array<size_t, 4>{2, 1, 0, 3} : std::array<size_t, 4>{0, 2, 1, 3});
}

// From one number of heads to another, in each of the samples.
Array regrouped(const Array& values, int64_t samples, int64_t heads) {
  const int64_t positions = values.shape[1];
  const Array tokens = exchanged(values, {samples, values.shape[0] / samples, positions}, false);
  return reshaped(exchanged(tokens, {samples, positions, heads / samples}, false),
                  {heads, positions, numel(values) / heads / positions});
}

// [samples * heads, positions, channels] with the samples for positions.
Array across_samples(const Array& values, int64_t samples) {
  const int64_t heads = values.shape[0] / samples, positions = values.shape[1];
  return reshaped(exchanged(values, {samples, heads, positions}, true),
                  {positions * heads, samples, values.shape[2]});
}

}  // namespace

std::optional<Explanation> other_attention_split(Suspect& suspect) {
  const auto wanted = open_attention(suspect, true),
             got = wanted ? open_attention(suspect, false) : std::nullopt;
  if (!wanted || !got || !wanted->queries || !wanted->keys || !wanted->values || !got->queries ||
      !got->is_whole() || wanted->scores.shape == got->scores.shape ||
      numel(*wanted->queries) != numel(*got->queries))
    return std::nullopt;
  const bool has_other_heads =
      wanted->query_count() == got->query_count() && wanted->key_count() == got->key_count();
  const int64_t samples = has_other_heads ? std::gcd(wanted->heads(), got->heads()) : got->query_count();
  const bool is_self_attention =
      wanted->query_count() == wanted->key_count() && got->query_count() == got->key_count();
  if (has_other_heads ? wanted->values->shape[2] != wanted->queries->shape[2]
                      : !is_self_attention || wanted->heads() % samples != 0 ||
                            got->heads() != wanted->heads() / samples * wanted->query_count())
    return std::nullopt;
  const auto cut = [&](const Array& part) {
    return has_other_heads ? regrouped(part, samples, got->heads()) : across_samples(part, samples);
  };
  Attention changed = *got;
  std::tie(changed.queries, changed.keys, changed.values) =
      std::tuple(cut(*wanted->queries), cut(*wanted->keys), cut(*wanted->values));
  // A port may have scaled its queries by the width of its heads.
  changed.scale *= std::sqrt(moments(*got->queries).squares / moments(*wanted->queries).squares);
  const Array mixed = attend(changed);
  const Array result = has_other_heads ? regrouped(mixed, samples, wanted->heads())
                                       : across_samples(mixed, wanted->query_count());
  const Shape& shape = suspect.reference.shape(wanted->result);
  const auto proof =
      numel(result) == numel(shape)
          ? suspect.reference_reproduces({.values = {{wanted->result, reshaped(result, shape)}}})
          : std::nullopt;
  if (!proof) return std::nullopt;
  const auto what = has_other_heads
                        ? mistake::Any(mistake::HeadWidth{wanted->queries->shape[2], got->queries->shape[2]})
                        : mistake::BatchForSequence{wanted->query_count(), got->query_count()};
  return Explanation{Cause::kArgument, what, proof, wanted->step, got->step};
}

// The same for a layer that is one operator.
std::optional<Explanation> batch_for_sequence(Suspect& suspect) {
  const Program& reference = suspect.reference;
  const auto layer = std::ranges::find_if(suspect.reference_steps,
                                          [&](StepId id) { return reference.steps[id].is(Op::kComposite); });
  if (layer == suspect.reference_steps.end()) return std::nullopt;
  const Shape& shape = reference.shape(reference.result(*layer));
  const auto turned = [](const Array& values) { return permuted(values, std::array<size_t, 3>{1, 0, 2}); };
  Changes changes;
  for (const Operand& operand : reference.steps[*layer].operands) {
    const auto values = operand.is_weight || reference.shape(operand.node) != shape
                            ? std::nullopt
                            : suspect.reference_value(operand.node);
    if (values && shape.size() == 3) changes.values[operand.node] = turned(*values);
  }
  const auto result = changes.values.empty() ? std::nullopt : suspect.reference_with(changes);
  if (!result || numel(*result) != numel(shape)) return std::nullopt;
  const Array back = reshaped(turned(reshaped(*result, {shape[1], shape[0], shape[2]})),
                              reference.shape(suspect.link.reference));
  const auto proof = suspect.reference_reproduces({.values = {{suspect.link.reference, back}}});
  if (!proof) return std::nullopt;
  return Explanation{Cause::kArgument, mistake::BatchForSequence{shape[1], shape[0]}, proof, *layer};
}

}  // namespace layerdiff
