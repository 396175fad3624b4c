#include "analyzer/align/passes.h"
#include "analyzer/contract/entries.h"

namespace layerdiff {
namespace {

int64_t features(const Program& program, StepId step) {
  return matrix_of(program, program.steps[step]).value_or(Matrix()).features;
}

class LayerMatcher {
 public:
  LayerMatcher(Pair& pair, WeightPairs& weights, const RunPair& run_pair, Matching& matching)
      : pair_(pair), weights_(weights), run_pair_(run_pair), matching_(matching) {}

  void match(StepId id) {
    const Step& step = pair_.reference.steps[id];
    const NodeId weight = main_weight(pair_.reference, step);
    std::vector<StepId> ancestors = matched_ancestors(pair_, matching_, id);
    // What an earlier call computed, such as the next token, may reach the candidate by a way that is not
    // seen.
    std::erase_if(ancestors,
                  [&](StepId other) { return matching_.reference_of(other) < run_pair_.run->steps.front(); });
    const StepId after = ancestors.empty() ? kNone : std::ranges::max(ancestors);
    std::map<StepId, int> scores;
    for (const auto* entry : weights_.with_name(weight)) {
      for (const StepId reader : free_readers(*entry, id, after)) scores[reader] += kTrustedName;
    }
    if (scores.size() != 1) {
      const WeightIndex::Entries equal = holders(weight);
      const bool is_unique =
          !weights_.blocks_of(weight).empty() || (equal.size() == 1 && equal[0]->copies == 1);
      for (const auto* entry : equal) {
        for (const StepId reader : free_readers(*entry, id, after)) {
          if (!is_unique || !skips_next_layer(id, after, reader))
            scores[reader] += is_unique ? kUniqueContents : kSharedContents;
        }
      }
      credit_successors(id, weight, ancestors, scores);
    }

    const bool has_computed_weight = std::ranges::any_of(
        step.operands, [&](const Operand& in) { return is_computed_weight(pair_.reference, step, in); });
    StepId best = kNone;
    int best_score = 0;
    for (auto [other, score] : scores) {
      const Step& offered = pair_.candidate.steps[other];
      // Neither adding a table of positions nor multiplying by a tied embedding looks anything up.
      if (step.is(Op::kEmbedding) && !offered.is(Op::kLookup)) continue;
      if (!is_same_family(offered, step) && (computes_weight(pair_.reference, id) || has_computed_weight))
        continue;
      if (scores.size() > 1 && is_rescaled(step, offered)) score += kRescaledRows;
      score += kSameFamily * int{is_same_family(offered, step)};
      if (scores.size() > 1 && pair_.dissimilarity(step.result(), offered.result()) < kSimilarMoments) {
        score += kSimilarResult;
      }
      if (score > best_score) std::tie(best, best_score) = std::pair(other, score);
    }
    if (best != kNone && is_folded_away(id, best)) return;
    // Equal contents that many layers share prove nothing without a place in the dataflow.
    if (best != kNone && (scores[best] > kSharedContents || ancestors.empty())) add(id, best);
  }

  // The candidate may have stored the gain, and then applies it next, unless it computes it as well.
  void match_gain(StepId id, NodeId gain) {
    const Program& candidate = pair_.candidate;
    if (matching_.candidate_of(pair_.reference.origin(gain)) != kNone) return;
    const auto passes = [&](StepId step) { return is_free(step) && !candidate.steps[step].has_weights(); };
    for (const StepId next :
         reach(candidate, matched_ancestors(pair_, matching_, id), &Step::children, passes)) {
      const Step& offered = candidate.steps[next];
      if (is_free(next) && offered.is(Op::kMultiply) && offered.has_weights() &&
          candidate.numel(main_weight(candidate, offered)) == pair_.reference.numel(gain))
        return matching_.add(id, next);
    }
  }

  void add(StepId id, StepId counterpart) {
    std::vector<Share> shares = find_shares(pair_, weights_, matching_, id, counterpart);
    for (Share& share : shares) {
      share.bias = separate_bias(id, share.candidate, &share);
      matching_.add_share(id, std::move(share));
    }
    if (!shares.empty() || matching_.reference_of(counterpart) != kNone) return;
    matching_.add(id, counterpart);
    if (const StepId bias = separate_bias(id, counterpart, nullptr); bias != kNone)
      matching_.add_bias(id, counterpart, bias);
  }

 private:
  bool is_free(StepId step) const {
    return matching_.reference_of(step) == kNone && admits(pair_.candidate, run_pair_, step);
  }

  // Folding a batch norm leaves each filter its direction. The first ones tell two kernels apart.
  bool is_rescaled(const Step& step, const Step& offered) const {
    const Operand *wanted = step.operand(Arg::kWeight), *got = offered.operand(Arg::kWeight);
    if (!step.is(Op::kConvolution) || wanted == nullptr || got == nullptr ||
        pair_.reference.numel(wanted->node) == 0 || pair_.reference.shape(wanted->node).empty() ||
        pair_.reference.shape(wanted->node) != pair_.candidate.shape(got->node))
      return false;
    const auto filter = [](const Program& program, NodeId node, int64_t index) {
      Tensor one = program.tensor(node);
      one.geometry.offset += index * one.geometry.strides[0];
      one.geometry.shape[0] = 1;
      return readable_values(program, one);
    };
    for (int64_t index = 0; index < std::min(kFiltersTried, pair_.reference.shape(wanted->node)[0]);
         ++index) {
      const auto a = filter(pair_.reference, wanted->node, index),
                 b = filter(pair_.candidate, got->node, index);
      if (!a || !b || numel(*a) < kFewestPoints || !comparable(*a, *b)) continue;
      const auto measured = measure(*a, *b);
      if (std::abs(measured.cosine) > kSameFilter && measured.tally.all.product != 0) return true;
    }
    return false;
  }

  // An optimiser computes a loop's first round in advance, if that starts from zeros.
  bool is_folded_away(StepId id, StepId offer) const {
    const Step& step = pair_.reference.steps[id];
    const auto is_fill = [&](StepId parent) { return pair_.reference.steps[parent].operands.empty(); };
    const auto is_computed = [&](StepId parent) { return pair_.candidate.steps[parent].follows_layer; };
    return step.is(Op::kProduct | Op::kConvolution) && !step.parents.empty() &&
           std::ranges::all_of(step.parents, is_fill) &&
           std::ranges::any_of(pair_.candidate.steps[offer].parents, is_computed) &&
           count_uses(pair_.reference, *run_pair_.run, id) > 1;
  }

  // A fused layer is open to all that read its input.
  bool is_open_to(StepId wanted, StepId step) const {
    const StepId holder = matching_.reference_of(step);
    return is_free(step) ||
           (holder != kNone && !matching_.shares_of(holder).empty() && !matching_.is_separate_bias(step) &&
            are_siblings(pair_.reference, holder, wanted) &&
            features(pair_.candidate, step) > features(pair_.reference, holder));
  }

  WeightIndex::Entries holders(NodeId weight) const {
    WeightIndex::Entries entries = weights_.with_contents(weight);
    for (const WeightPairs::Block& block : weights_.blocks_of(weight)) entries.push_back(block.entry);
    return entries;
  }

  StepId separate_bias(StepId id, StepId counterpart, const Share* share) const {
    const Program& candidate = pair_.candidate;
    const Operand* bias = pair_.reference.steps[id].operand(Arg::kBias);
    const Step& layer = candidate.steps[counterpart];
    if (bias == nullptr || layer.operand(Arg::kBias) != nullptr ||
        (share == nullptr && layer.children.size() != 1))
      return kNone;
    for (const StepId reader : layer.children) {
      const Step& next = candidate.steps[reader];
      const auto is_bias = [&](const Operand& operand) {
        return candidate.is_stored(operand.node) && !is_scalar_constant(candidate, operand.node) &&
               (share != nullptr || candidate.numel(operand.node) == pair_.reference.numel(bias->node));
      };
      if (!next.is(Op::kAdd) || std::ranges::none_of(next.operands, is_bias)) continue;
      if (share == nullptr) return is_free(reader) ? reader : kNone;
      Share with_bias = *share;
      with_bias.bias = reader;
      if (shared_biases(pair_, id, with_bias)) return reader;
    }
    return kNone;
  }

  // Whether the step's result soon comes together with that of the entry layer, and so is of the same call.
  bool meets_entry(StepId step) const {
    const Program& candidate = pair_.candidate;
    const StepId entry = run_pair_.candidate_entry;
    if (candidate.steps[entry].run() != kNoRun && candidate.steps[step].run() != kNoRun)
      return candidate.steps[step].run() == candidate.steps[entry].run();
    const auto in_window = [&](StepId later) { return later < run_pair_.end; };
    const std::vector<StepId> own = reach(candidate, {step}, &Step::children, in_window);
    return std::ranges::any_of(reach(candidate, {entry}, &Step::children, in_window), [&](StepId later) {
      return in_window(later) && std::ranges::count(own, later) > 0;
    });
  }

  // The next use of a weight, or the next few of equal ones. A branch that starts at the input may run
  // before the entry layer.
  std::vector<StepId> free_readers(const WeightIndex::Entry& entry, StepId wanted, StepId after) const {
    const auto& readers = entry.readers;
    const auto from = std::ranges::upper_bound(readers, after != kNone ? after : run_pair_.candidate_entry);
    std::vector<StepId> later;
    for (auto reader = from; reader != readers.end() && *reader < run_pair_.end &&
                             later.size() < (entry.copies > 1 ? kSharedReadersTried : 1);
         ++reader) {
      if (is_open_to(wanted, *reader)) later.push_back(*reader);
    }
    if (after != kNone || from == readers.begin() || !is_open_to(wanted, from[-1])) return later;
    const auto remoteness = [&](StepId step) {
      const bool is_later = step > run_pair_.candidate_entry;
      return std::tuple(!is_same_kind(pair_.reference.steps[wanted], pair_.candidate.steps[step]),
                        !meets_entry(step), is_later != (wanted > run_pair_.reference_entry),
                        std::abs(step - run_pair_.candidate_entry));
    };
    return !later.empty() && remoteness(later[0]) < remoteness(from[-1]) ? later : std::vector{from[-1]};
  }

  // Weights that the candidate reads only after those of the layer that they feed are in the wrong layer.
  bool skips_next_layer(StepId id, StepId after, StepId reader) const {
    const Program& reference = pair_.reference;
    StepId next = id;
    for (int left = kNextLayerDistance; next == id || !reference.steps[next].has_weights(); --left) {
      if (left == 0 || reference.steps[next].children.empty()) return false;
      next = reference.steps[next].children.front();
    }
    if (after == kNone || next > run_pair_.run->steps.back()) return false;
    const WeightIndex::Entries equal = holders(main_weight(reference, reference.steps[next]));
    if (equal.empty() || equal[0]->copies > 1) return false;
    const std::vector<StepId>& uses = equal[0]->readers;
    const auto first = std::ranges::upper_bound(uses, after), beyond = std::ranges::lower_bound(uses, reader);
    return first < beyond && (beyond == uses.end() || *beyond >= run_pair_.end) &&
           !follows_directly(after, reader);
  }

  // With no other layer in between, so that it is the next layer's weights that are out of place.
  bool follows_directly(StepId after, StepId reader) const {
    const Program& candidate = pair_.candidate;
    const auto is_layer = [&](StepId step) { return candidate.steps[step].has_weights(); };
    std::vector<StepId> before = reach(candidate, {reader}, &Step::parents, std::not_fn(is_layer));
    return std::ranges::none_of(before,
                                [&](StepId step) { return is_layer(step) && step > after && is_free(step); });
  }

  // Whether the reference has these weights in another layer, and this is the candidate's only use of them.
  bool is_spoken_for(NodeId candidate_weight) const {
    const WeightIndex::Entry* entry = weights_.entry_of(candidate_weight);
    if (!weights_.is_known(entry)) return false;
    const auto first = std::ranges::lower_bound(entry->readers, run_pair_.candidate_entry);
    return entry->copies == 1 && std::lower_bound(first, entry->readers.end(), run_pair_.end) - first == 1;
  }

  bool fuses_sibling(StepId id, NodeId candidate_weight) const {
    const std::vector<StepId> siblings = siblings_of(pair_.reference, id);
    return std::ranges::any_of(siblings, [&](StepId sibling) {
      const auto blocks = weights_.blocks_of(main_weight(pair_.reference, pair_.reference.steps[sibling]));
      return std::ranges::count(blocks, weights_.entry_of(candidate_weight), &WeightPairs::Block::entry) > 0;
    });
  }

  // Layers that the candidate runs next on the same data. One of the same kind and size will do even if its
  // weights differ, unless they are another layer's and this layer's are nowhere: then this one is missing.
  void credit_successors(StepId id, NodeId weight, const std::vector<StepId>& ancestors,
                         std::map<StepId, int>& scores) {
    const Program& candidate = pair_.candidate;
    const Step& layer = pair_.reference.steps[id];
    const auto passes = [&](StepId step) {
      const Step& other = candidate.steps[step];
      return is_free(step) && (!other.has_weights() || !is_same_family(layer, other));
    };
    // A tensor that is read only at start-up, to make another of it, is not held.
    const bool is_held = std::ranges::any_of(holders(weight), [&](const WeightIndex::Entry* entry) {
      return candidate.steps[entry->readers.back()].follows_layer;
    });
    const bool has_offers = !scores.empty();
    for (const StepId next : reach(candidate, ancestors, &Step::children, passes)) {
      if (!is_open_to(id, next)) continue;
      const Step& offered = candidate.steps[next];
      const auto matrix = matrix_of(candidate, offered);
      const NodeId its_weight = matrix ? matrix->node : main_weight(candidate, offered);
      const auto is_alike = [&] {
        if (!is_same_family(layer, offered) || its_weight == kNone ||
            (!is_held && is_spoken_for(its_weight) && !fuses_sibling(id, its_weight)))
          return false;
        if (candidate.numel(its_weight) == pair_.reference.numel(weight)) return is_free(next);
        return !has_offers && !find_shares(pair_, weights_, matching_, id, next).empty();
      };
      if (scores.contains(next)) {
        scores[next] += kFollowsInDataflow;
      } else if (is_alike()) {
        scores[next] = kFollowsInDataflow - int{is_spoken_for(its_weight)};
      }
    }
  }

  Pair& pair_;
  WeightPairs& weights_;
  const RunPair& run_pair_;
  Matching& matching_;
};

}  // namespace

void match_layers(Pair& pair, WeightPairs& weights, const RunPair& run_pair, Matching& matching) {
  LayerMatcher matcher(pair, weights, run_pair, matching);
  if (run_pair.entries_correspond) matcher.add(run_pair.reference_entry, run_pair.candidate_entry);
  for (const StepId id : run_pair.run->steps) {
    const Step& step = pair.reference.steps[id];
    if (matching.candidate_of(id) != kNone) continue;
    if (step.has_weights()) matcher.match(id);
    if (const Operand* gain = computed_gain(pair.reference, step)) matcher.match_gain(id, gain->node);
  }
}

}  // namespace layerdiff
