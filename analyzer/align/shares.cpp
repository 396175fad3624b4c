#include <algorithm>

#include "analyzer/align/passes.h"

namespace layerdiff {
namespace {

SnapshotId input_of(const Program& program, StepId id) {
  const Step& step = program.steps[id];
  const auto matrix = matrix_of(program, step);
  for (const Operand& operand : step.operands) {
    if (matrix && operand.node != matrix->node && &operand != step.operand(Arg::kBias))
      return program.identity(operand.node);
  }
  return 0;
}

// The features of a fused layer that no block has yet.
class Vacancies {
 public:
  explicit Vacancies(int64_t features) : taken_(features) {}

  void take(const Geometry& features) {
    const uint64_t size = info(features.dtype).size;
    for_each_run(features, [&](uint64_t stored, uint64_t, uint64_t bytes) {
      std::fill_n(taken_.begin() + static_cast<ptrdiff_t>(stored / size), bytes / size, true);
    });
  }
  std::optional<Geometry> first(int64_t count) const {
    const auto found = std::search_n(taken_.begin(), taken_.end(), count, false);
    return found == taken_.end() ? std::nullopt : std::optional(feature_range(found - taken_.begin(), count));
  }

 private:
  std::vector<bool> taken_;
};

struct Layers {
  Pair& pair;
  WeightPairs& weights;
  const Matching& matching;

  const WeightPairs::Block* block_in(NodeId reference_weight, NodeId candidate_weight) const {
    const auto all = weights.blocks_of(reference_weight);
    const auto found = std::ranges::find(all, weights.entry_of(candidate_weight), &WeightPairs::Block::entry);
    return found == all.end() ? nullptr : &*found;
  }

  std::vector<Share> within_candidate(StepId reference, const Matrix& wanted, StepId candidate,
                                      const Matrix& offered) const {
    if (const auto* block = block_in(wanted.node, offered.node))
      return {{candidate, block->reference_features, block->candidate_features}};
    Vacancies vacancies(offered.features);
    int64_t total = 0;
    for (const StepId sibling : siblings_of(pair.reference, reference)) {
      const Matrix other = matrix_of(pair.reference, pair.reference.steps[sibling]).value_or(Matrix());
      total += other.features;
      if (const auto* block = block_in(other.node, offered.node)) vacancies.take(block->candidate_features);
      for (const Share& share : matching.shares_of(sibling)) {
        if (share.candidate == candidate) vacancies.take(share.candidate_features);
      }
    }
    const auto vacancy = total >= offered.features ? vacancies.first(wanted.features) : std::nullopt;
    if (!vacancy) return {};
    return {{candidate, feature_range(0, wanted.features), *vacancy}};
  }

  std::vector<Share> within_reference(const Matrix& wanted, StepId candidate) const {
    std::vector<Share> shares;
    std::vector<std::pair<StepId, int64_t>> unknown;
    Vacancies vacancies(wanted.features);
    for (const StepId peer : siblings_of(pair.candidate, candidate)) {
      const Matrix other = matrix_of(pair.candidate, pair.candidate.steps[peer]).value_or(Matrix());
      const auto* block = block_in(wanted.node, other.node);
      // Another layer's weight fills a vacancy only beside blocks of this one.
      const bool is_foreign = block == nullptr && weights.is_known(weights.entry_of(other.node));
      if (matching.reference_of(peer) != kNone || (is_foreign && weights.blocks_of(wanted.node).empty()))
        continue;
      const auto is_same = [&](const Share& share) {
        return share.reference_features == block->reference_features;
      };
      if (block != nullptr && std::ranges::none_of(shares, is_same)) {
        shares.push_back({peer, block->reference_features, block->candidate_features});
        vacancies.take(block->reference_features);
      } else {
        unknown.emplace_back(peer, other.features);
      }
    }
    const bool any_found = !shares.empty();
    for (const auto& [peer, features] : unknown) {
      const auto vacancy = vacancies.first(features);
      if (!vacancy) continue;
      shares.push_back({peer, *vacancy, feature_range(0, features)});
      vacancies.take(*vacancy);
    }
    if (!any_found && vacancies.first(1)) shares.clear();
    return shares;
  }
};

// A row order that differs is taken in only where a later layer could undo it.
bool feeds_a_layer(const Program& program, StepId id) {
  for (int left = kNextProductDistance; left > 0 && !program.steps[id].children.empty(); --left) {
    const Step& next = program.steps[program.steps[id].children.front()];
    if (next.run() != program.steps[id].run()) return false;
    if (next.has_weights() && next.is(Op::kProduct)) return true;
    id = program.steps[id].children.front();
  }
  return false;
}

}  // namespace

bool are_siblings(const Program& program, StepId a, StepId b) {
  return a != kNone && b != kNone && input_of(program, a) != 0 &&
         input_of(program, a) == input_of(program, b);
}

std::vector<StepId> siblings_of(const Program& program, StepId id) {
  std::vector<StepId> found;
  const std::vector<StepId>& parents = program.steps[id].parents;
  if (!parents.empty()) {
    found = program.steps[parents[0]].children;
  } else {
    for (StepId near = std::max(0, id - kPeerDistance);
         near < std::min<StepId>(id + kPeerDistance, static_cast<StepId>(program.steps.size())); ++near) {
      if (program.steps[near].run() == program.steps[id].run()) found.push_back(near);
    }
  }
  std::erase_if(found, [&](StepId other) { return !are_siblings(program, id, other); });
  return found;
}

std::vector<Share> find_shares(Pair& pair, WeightPairs& weights, const Matching& matching, StepId reference,
                               StepId candidate) {
  const auto wanted = matrix_of(pair.reference, pair.reference.steps[reference]),
             offered = matrix_of(pair.candidate, pair.candidate.steps[candidate]);
  if (!wanted || !offered || wanted->inputs != offered->inputs) return {};
  const Layers layers{pair, weights, matching};
  if (wanted->features < offered->features)
    return layers.within_candidate(reference, *wanted, candidate, *offered);
  if (wanted->features > offered->features) return layers.within_reference(*wanted, candidate);
  const auto* block =
      feeds_a_layer(pair.reference, reference) ? weights.reordering(*wanted, *offered) : nullptr;
  if (block == nullptr) return {};
  return {{candidate, block->reference_features, block->candidate_features}};
}

}  // namespace layerdiff
