#include "analyzer/contract/entries.h"

#include <algorithm>
#include <ranges>

namespace layerdiff {
namespace {

// The first layer that reads the run's input, or failing that its first layer or step.
StepId entry_of(const Program& program, const Run& run) {
  std::set<SnapshotId> inputs;
  for (const NamedNode& input : run.inputs) inputs.insert(program.identity(input.node));
  std::set<StepId> fed;
  StepId best = kNone;
  int best_rank = 0;
  for (const StepId id : run.steps) {
    const Step& step = program.steps[id];
    if (step.is(Op::kCopies) || step.operands.empty()) continue;
    const bool is_fed = std::ranges::any_of(step.operands, [&](const Operand& operand) {
      return inputs.contains(program.identity(operand.node)) || fed.contains(program.origin(operand.node));
    });
    if (is_fed) fed.insert(id);
    // Ports often normalise elsewhere, so a mean or a scale is a poor landmark.
    const bool is_layer = step.has_weights() && !step.is(Op::kArithmetic);
    const int rank = 1 + int{is_fed} + 2 * int{step.has_weights()} + 2 * int{is_layer};
    if (rank > best_rank) std::tie(best, best_rank) = std::pair(id, rank);
    if (is_fed && is_layer) break;
  }
  return best;
}

StepId first_linear_layer(const Program& program, const Run& run, StepId after) {
  const auto found = std::ranges::find_if(run.steps, [&](StepId id) {
    const Step& step = program.steps[id];
    return id > after && step.has_weights() && (matrix_of(program, step) || step.is(Op::kConvolution));
  });
  return found == run.steps.end() ? kNone : *found;
}

class StartFinder {
 public:
  StartFinder(Pair& pair, WeightPairs& weights)
      : reference_(pair.reference), candidate_(pair.candidate), weights_(weights) {}

  // The steps that read the layer's weight, known by its name or contents.
  std::vector<StepId> certain(StepId id) {
    const Step& entry = reference_.steps[id];
    const NodeId weight = main_weight(reference_, entry);
    if (weight == kNone) return {};
    WeightIndex::Entries entries = weights_.with_name(weight);
    // Several models may use one name.
    const WeightIndex::Entries& equal = weights_.with_contents(weight);
    const auto is_equal = [&](const auto* named) { return std::ranges::count(equal, named->contents) > 0; };
    if (std::ranges::any_of(entries, is_equal)) std::erase_if(entries, std::not_fn(is_equal));
    if (entries.empty()) entries = equal;
    if (entries.empty() && !weights_.blocks_of(weight).empty())
      entries = {weights_.blocks_of(weight)[0].entry};
    std::vector<StepId> found;
    for (const auto* other : entries) found.insert(found.end(), other->readers.begin(), other->readers.end());
    // A tied embedding is read by the last layer too.
    const auto is_like = [&](StepId other) { return is_same_kind(entry, candidate_.steps[other]); };
    // Making another weight of it at start-up is no call.
    std::erase_if(found, [&](StepId other) {
      const Step& step = candidate_.steps[other];
      const bool folds = entry.is(Op::kConvolution | Op::kProduct) && step.is(Op::kArithmetic) &&
                         step.run() == kNoRun && candidate_.numel(step.result()) == reference_.numel(weight);
      return folds || (step.is_stored && !is_like(other));
    });
    if (entry.is(Op::kLookup) || std::ranges::any_of(found, is_like))
      std::erase_if(found, std::not_fn(is_like));
    std::ranges::sort(found);
    return found;
  }

  // A first layer that was folded, or never loaded, is still the first of its kind.
  std::vector<StepId> guessed(StepId id) const {
    const Step& entry = reference_.steps[id];
    const auto is_like = [&](StepId other) { return is_same_kind(entry, candidate_.steps[other]); };
    const NodeId weight = main_weight(reference_, entry);
    std::vector<StepId> found;
    if (weight == kNone) {
      std::ranges::copy_if(std::views::iota(0, static_cast<StepId>(candidate_.steps.size())),
                           std::back_inserter(found), is_like);
      return found;
    }
    for (const bool same_size : {true, false}) {
      for (const WeightIndex::Entry& other : weights_.entries()) {
        if (found.empty() && other.node == main_weight(candidate_, candidate_.steps[other.readers[0]]) &&
            is_like(other.readers[0]) &&
            (!same_size || candidate_.numel(other.node) == reference_.numel(weight))) {
          std::ranges::copy_if(other.readers, std::back_inserter(found), is_like);
        }
      }
    }
    return found;
  }

 private:
  const Program &reference_, &candidate_;
  WeightPairs& weights_;
};

// Where a compiled model hides its first layer, the calls that the host announces have to do.
std::vector<StepId> unclaimed_calls(const Program& candidate, const std::vector<ModelRuns>& models) {
  std::set<int64_t> claimed;
  for (const ModelRuns& model : models) {
    for (const StepId start : model.starts) claimed.insert(candidate.steps[start].run());
  }
  std::vector<StepId> starts;
  for (const auto& [number, run] : candidate.runs) {
    const auto first =
        std::ranges::find_if(run.steps, [&](StepId id) { return !candidate.steps[id].is(Op::kCopies); });
    if (run.inputs_announced && !claimed.contains(number) && first != run.steps.end())
      starts.push_back(*first);
  }
  std::ranges::sort(starts);
  return starts;
}

}  // namespace

size_t count_uses(const Program& program, const Run& run, StepId layer) {
  const Step& wanted = program.steps[layer];
  return std::ranges::count_if(run.steps, [&](StepId id) {
    const Step& step = program.steps[id];
    return is_same_family(step, wanted) && main_weight(program, step) == main_weight(program, wanted);
  });
}

std::vector<ModelRuns> find_model_runs(Pair& pair, WeightPairs& weights) {
  const Program& reference = pair.reference;
  StartFinder finder(pair, weights);
  struct Choice {
    size_t model = 0;
    bool enters_later = false;
  };
  std::vector<ModelRuns> models;
  std::map<std::tuple<NodeId, std::string, NodeId>, Choice> choices;
  for (const auto& [number, run] : reference.runs) {
    const StepId entry = run.threw ? kNone : entry_of(reference, run);
    if (entry == kNone) continue;
    const Step& step = reference.steps[entry];
    const bool is_norm = step.has_weights() && step.is(Op::kNorm);
    const StepId linear = step.is(Op::kLookup) || is_norm ? first_linear_layer(reference, run, entry) : kNone;
    const auto [choice, is_new] =
        choices.try_emplace({main_weight(reference, step), step.kind->family,
                             linear == kNone ? kNone : main_weight(reference, reference.steps[linear])});
    auto& [model, enters_later] = choice->second;
    if (is_new) {
      std::vector<StepId> starts = finder.certain(entry);
      if (linear != kNone && is_norm) {
        // A gain of ones is in many a layer.
        std::vector<StepId> later = finder.certain(linear);
        enters_later = !later.empty() && later.size() * count_uses(reference, run, entry) <
                                             starts.size() * count_uses(reference, run, linear);
        if (enters_later) starts = std::move(later);
      } else if (linear != kNone) {
        // table[token] is a view and no step.
        std::vector<StepId> later = finder.certain(linear);
        if (later.empty() && starts.empty()) later = finder.guessed(linear);
        enters_later = later.size() * count_uses(reference, run, entry) >
                           starts.size() * count_uses(reference, run, linear) &&
                       (starts.empty() || count_uses(reference, run, linear) == 1);
        if (enters_later) starts = std::move(later);
      }
      if (starts.empty() && step.has_weights()) starts = finder.guessed(entry);
      const auto same = starts.empty() ? models.end() : std::ranges::find(models, starts, &ModelRuns::starts);
      model = same - models.begin();
      if (same == models.end()) models.push_back({{}, std::move(starts)});
    }
    models[model].runs.push_back({&run, enters_later ? linear : entry});
  }
  for (ModelRuns& model : models) {
    if (!model.starts.empty()) continue;
    model.starts = unclaimed_calls(pair.candidate, models);
    const StepId entry = model.runs[0].reference_entry;
    // A step with no weights is a poor landmark, and the last resort.
    if (model.starts.empty() && !reference.steps[entry].has_weights()) {
      model.starts = finder.guessed(entry);
      continue;
    }
    for (RunPair& run : model.runs) run.entries_correspond = false;
  }
  return models;
}

}  // namespace layerdiff
