#include <algorithm>

#include "analyzer/explain/opened_attention.h"

namespace layerdiff {
namespace {

constexpr std::pair<bool, bool> kKeysOrValues[]{{true, true}, {true, false}, {false, true}};

// Both sides' attention. The candidate's first head is enough to suggest a mistake, which replay then proves.
struct Opened {
  Trial& trial;
  Attention wanted;
  std::optional<Attention> got;

  // NaN for a query that this call of the candidate does not have.
  double got_score(int64_t query, int64_t key) const {
    if (const auto& part = trial.run_pair.part; part && got && got->query_count() != wanted.query_count())
      query += part->of_reference ? -part->first : part->first;
    if (!got || query < 0 || query >= got->query_count()) return NAN;
    return key < got->key_count() ? doubles(got->scores)[query * got->key_count() + key] : -INFINITY;
  }

  std::optional<Explanation> prove(const Attention& changed, Cause cause, const mistake::Any& what) const {
    const Shape& shape = trial.reference.shape(wanted.result);
    const Array result = attend(changed);
    const auto proof =
        numel(result) == numel(shape)
            ? trial.reference_reproduces({.values = {{wanted.result, reshaped(result, shape)}}})
            : std::nullopt;
    if (!proof) return std::nullopt;
    return Explanation{cause, what, proof, wanted.step, got ? got->step : kNone};
  }
};

std::span<double> rows_of(const Array& array, int64_t head, int64_t first, int64_t count) {
  return doubles(array).subspan((head * array.shape[1] + first) * array.shape[2], count * array.shape[2]);
}

// The candidate's scores against the reference's, where neither is masked.
LineFit fit_scores(const Opened& opened) {
  const Attention& wanted = opened.wanted;
  LineFit fit;
  for (int64_t i = 0; i < wanted.query_count() * wanted.key_count(); ++i) {
    const double got = opened.got_score(i / wanted.key_count(), i % wanted.key_count()),
                 bias = doubles(wanted.bias)[i];
    if (!is_masked(got) && !is_masked(bias)) fit.add(doubles(wanted.scores)[i] - bias, got - bias);
  }
  return fit;
}

std::optional<Explanation> wrong_score_scale(const Opened& opened) {
  const LineFit fit = fit_scores(opened);
  if (fit.count() < 2) return std::nullopt;
  Attention changed = opened.wanted;
  changed.scale *= fit.factor();
  return opened.prove(changed, Cause::kArgument, mistake::AttentionScale{opened.wanted.scale, changed.scale});
}

// Keys beyond the reference's, as in a preallocated cache, are taken to be zeros.
Attention with_key_count(Attention attention, int64_t count) {
  const auto padded = [&](const Array& array, size_t dim) {
    Geometry whole = Geometry::contiguous(array.dtype, array.shape);
    whole.shape[dim] = count;
    whole = Geometry::contiguous(array.dtype, whole.shape);
    return assemble({{array, {array.dtype, array.shape, whole.strides}}}, whole);
  };
  attention.keys = padded(attention.keys.value_or(Array()), 1);
  attention.values = padded(attention.values.value_or(Array()), 1);
  attention.scores = padded(attention.scores, 2);
  attention.bias = padded(attention.bias, 2);
  return attention;
}

std::optional<Explanation> wrong_mask(const Opened& opened) {
  if (!opened.got) return std::nullopt;
  const int64_t known = opened.wanted.key_count(), keys = std::max(known, opened.got->key_count());
  const Attention changed = with_key_count(opened.wanted, keys);
  std::optional<std::pair<int64_t, int64_t>> first;
  bool masks_any = false;
  for (int64_t i = 0; i < numel(changed.bias); ++i) {
    const int64_t query = i / keys % changed.query_count(), key = i % keys;
    double& bias = doubles(changed.bias)[i];
    if (key >= known) bias = -INFINITY;
    const double score = opened.got_score(query, key);
    masks_any |= is_masked(score);
    if (std::isnan(score) || is_masked(score) == is_masked(bias)) continue;
    if (!first) first = {query, key};
    bias = is_masked(score) ? -INFINITY : 0;
  }
  if (!first) return std::nullopt;
  const auto [query, key] = *first;
  if (!masks_any && key < known) return opened.prove(changed, Cause::kOperator, mistake::NoMask{});
  const int64_t position = query + std::max<int64_t>(known - changed.query_count(), 0);
  return opened.prove(changed, Cause::kArgument,
                      mistake::OtherMask{position, key, is_masked(opened.got_score(query, key))});
}

std::optional<Explanation> wrong_grouping(const Opened& opened) {
  const Array keys = opened.wanted.keys.value_or(Array()), values = opened.wanted.values.value_or(Array());
  const auto head = [](const Array& array, int64_t index) {
    return rows_of(array, index, 0, array.shape[1]);
  };
  const int64_t heads = opened.wanted.heads();
  int64_t share = 1;
  while (share < heads && std::ranges::equal(head(values, 0), head(values, share))) ++share;
  if (share == 1 || share == heads || heads % share != 0) return std::nullopt;
  const auto tiled = [&](const Array& array) {
    Array result = make_array(array.dtype, array.shape);
    for (int64_t index = 0; index < heads; ++index)
      std::ranges::copy(head(array, index % (heads / share) * share), head(result, index).begin());
    return result;
  };
  for (const auto& [of_keys, of_values] : kKeysOrValues) {
    Attention changed = opened.wanted;
    if (of_keys) changed.keys = tiled(keys);
    if (of_values) changed.values = tiled(values);
    if (auto proved = opened.prove(changed, Cause::kLayout, mistake::HeadGrouping{heads / share, share}))
      return proved;
  }
  return std::nullopt;
}

// The new rows at `slot`. Their own place keeps what the candidate's cache holds there, or else zeros.
Array misplaced(const Array& cache, int64_t count, std::optional<int64_t> slot,
                const std::optional<Array>& filler) {
  const int64_t own = cache.shape[1] - count;
  const bool is_filled = filler && filler->shape[0] == cache.shape[0] && filler->shape[1] >= cache.shape[1] &&
                         filler->shape[2] == cache.shape[2];
  Array result = mapped(cache, std::identity());
  for (int64_t head = 0; head < cache.shape[0]; ++head) {
    std::ranges::fill(rows_of(result, head, own, count), 0);
    if (is_filled)
      std::ranges::copy(rows_of(*filler, head, own, count), rows_of(result, head, own, count).begin());
    if (slot)
      std::ranges::copy(rows_of(cache, head, own, count), rows_of(result, head, *slot, count).begin());
  }
  return result;
}

std::optional<Explanation> wrong_cache_slot(const Opened& opened) {
  const int64_t count = opened.wanted.query_count(), own = opened.wanted.key_count() - count;
  if (own <= 0) return std::nullopt;
  const Attention none, &got = opened.got ? *opened.got : none;
  for (const Attention* filler : {&none, &got}) {
    for (const std::optional<int64_t> slot :
         {std::optional(own - 1), std::optional<int64_t>(0), std::optional<int64_t>()}) {
      for (const auto& [of_keys, of_values] : kKeysOrValues) {
        // With the candidate's own rows, this alone would fit any mistake in them.
        if (!slot && filler == &got) continue;
        Attention changed = opened.wanted;
        if (of_keys) changed.keys = misplaced(changed.keys.value_or(Array()), count, slot, filler->keys);
        if (of_values)
          changed.values = misplaced(changed.values.value_or(Array()), count, slot, filler->values);
        if (auto proved =
                opened.prove(changed, Cause::kArgument, mistake::CacheSlot{of_keys, of_values, slot, own}))
          return proved;
      }
    }
  }
  return std::nullopt;
}

std::optional<Opened> open_both(Trial& trial) {
  const auto wanted = open_attention(trial, true);
  if (!wanted || !wanted->is_whole()) return std::nullopt;
  return Opened{trial, *wanted, open_attention(trial, false)};
}

bool is_seen(const Attention& attention, int64_t at) { return !is_masked(doubles(attention.scores)[at]); }

// The keys that the last query sees, if they are the latest ones.
std::optional<int64_t> window_of(const Attention& attention) {
  const int64_t keys = attention.key_count(), row = (attention.query_count() - 1) * keys;
  int64_t hidden = 0;
  while (hidden < keys && !is_seen(attention, row + hidden)) ++hidden;
  for (int64_t key = hidden; key < keys; ++key) {
    if (!is_seen(attention, row + key)) return std::nullopt;
  }
  return keys - hidden;
}

bool is_written_out(const Suspect& suspect) {
  const auto has_softmax = [](const Program& program, const std::vector<StepId>& steps) {
    return std::ranges::any_of(steps, [&](StepId id) { return program.steps[id].is(Op::kSoftmax); });
  };
  return has_softmax(suspect.reference, suspect.reference_steps) ||
         has_softmax(suspect.candidate, suspect.candidate_steps);
}

std::optional<Explanation> try_hypotheses(Suspect& suspect) {
  const auto opened = open_both(suspect);
  if (!opened) return std::nullopt;
  for (const auto hypothesis : {wrong_mask, wrong_score_scale, wrong_grouping, wrong_cache_slot}) {
    if (auto explanation = hypothesis(*opened)) return explanation;
  }
  return std::nullopt;
}

}  // namespace

// The side that sees more is given the other's window, since the other may have dropped the older keys.
std::optional<Explanation> other_window(Suspect& suspect) {
  const auto opened = open_both(suspect);
  if (!opened || !opened->got || !opened->got->is_whole()) return std::nullopt;
  const auto wanted = window_of(opened->wanted), got = window_of(*opened->got);
  if (!wanted || !got || *wanted == *got || std::min(*wanted, *got) < 2) return std::nullopt;
  const Side side = *wanted > *got ? Side::kReference : Side::kCandidate;
  Attention changed = side == Side::kReference ? opened->wanted : *opened->got;
  changed.bias = mapped(changed.bias, std::identity());
  const int64_t keys = changed.key_count(), queries = changed.query_count();
  for (int64_t at = 0; at < numel(changed.bias); ++at) {
    if (keys - queries + at / keys % queries - at % keys >= std::min(*wanted, *got))
      doubles(changed.bias)[at] = -INFINITY;
  }
  const Shape& shape = suspect.program(side).shape(changed.result);
  const Array result = attend(changed);
  const auto proof = numel(result) == numel(shape)
                         ? suspect.agrees_after(side, {.values = {{changed.result, reshaped(result, shape)}}})
                         : std::nullopt;
  if (!proof) return std::nullopt;
  return Explanation{Cause::kArgument, mistake::OtherWindow{*wanted, *got}, proof, opened->wanted.step,
                     opened->got->step};
}

// Between two fused operators, their arguments say more and are tried first.
std::optional<Explanation> written_out_attention_fault(Suspect& suspect) {
  return is_written_out(suspect) ? try_hypotheses(suspect) : std::nullopt;
}

std::optional<Explanation> fused_attention_fault(Suspect& suspect) {
  return is_written_out(suspect) ? std::nullopt : try_hypotheses(suspect);
}

std::optional<bool> attention_scores_agree(Suspect& suspect) {
  const auto opened = open_both(suspect);
  const LineFit fit = opened ? fit_scores(*opened) : LineFit();
  if (fit.count() < 3) return std::nullopt;
  return fit.unexplained_squares() <= kSameScores * kSameScores * fit.total_squares();
}

}  // namespace layerdiff
