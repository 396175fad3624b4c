#include "analyzer/judge/trial.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "analyzer/judge/recipe.h"

namespace layerdiff {
namespace {

Precision precision_in(const Bench& bench, const Regions& regions) {
  Precision precision = coarser(precision_of(bench.reference, regions.reference),
                                precision_of(bench.candidate, regions.candidate));
  if (!regions.unseen_sources) return precision;
  // A Python float is a float64, whatever it was computed in.
  precision = coarser(precision, precision_of(DType::kFloat32));
  for (const size_t source : *regions.unseen_sources) {
    const Link& link = bench.links[source];
    precision = coarser(precision, coarser(precision_of(bench.reference.dtype(link.reference)),
                                           precision_of(bench.candidate.dtype(link.candidate))));
  }
  return precision;
}

bool has_float_leaves(const Program& program, const Region& region) {
  return std::ranges::any_of(region.leaves, [&](NodeId leaf) {
    return program.is_float(leaf) && !is_scalar_constant(program, leaf);
  });
}

}  // namespace

Trial::Trial(const Bench& bench, size_t link_index, Regions link_regions, SharedResults* shared)
    : Bench(bench),
      index(link_index),
      link(links[link_index]),
      regions(std::move(link_regions)),
      reference_steps(regions.reference.computing_steps(reference)),
      candidate_steps(regions.candidate.computing_steps(candidate)),
      precision(precision_in(bench, regions)),
      weight_precision_(weight_precision(pair, regions)),
      reference_{
          {reference, regions.reference, engine, [this](NodeId node) { return input(reference_, node); }}},
      candidate_{
          {candidate, regions.candidate, engine, [this](NodeId node) { return input(candidate_, node); }}} {
  reference_.results = shared != nullptr ? &shared->reference : &reference_.own_results;
  candidate_.results = shared != nullptr ? &shared->candidate : &candidate_.own_results;
}

Tensor Trial::taken(const Program& side, NodeId node) const {
  Tensor tensor = side.tensor(node);
  if (!rows) return tensor;
  Geometry& geometry = tensor.geometry;
  const size_t rank = geometry.shape.size(), from_end = rows->whole.size() - rows->dim;
  // A batch is counted from the first dimension, and what is broadcast from the last.
  for (const size_t dim : {rows->dim, rank - std::min(from_end, rank)}) {
    if (dim >= rank || geometry.shape[dim] != rows->whole[rows->dim]) continue;
    geometry.shape[dim] = rows->count;
    geometry.offset += rows->first * geometry.strides[dim];
    break;
  }
  return tensor;
}

Array Trial::read_once(const Program& side, const Tensor& tensor) {
  if (&side != &candidate) return read_widened(side.store(), tensor);
  const auto known = read_.find(tensor);
  return known != read_.end() ? known->second : (read_[tensor] = read_widened(side.store(), tensor));
}

std::optional<Array> Trial::input(Replayed& side, NodeId node) {
  if (const auto known = side.inputs.find(node); known != side.inputs.end()) return known->second;
  const Program& program = side.replay.program;
  const Region& region = side.replay.region;
  const auto held = region.frontier.find(node);
  if (&side == &candidate_ || held == region.frontier.end()) {
    return side.inputs[node] =
               region.weights.contains(node)
                   ? read_widened_weight(program.store(), program.tensor(node), weight_precision_)
                   : read_once(program, taken(program, node));
  }
  const Link& holder = links[held->second];
  if (holder.misshapen && holder.reference != node) return std::nullopt;
  const Tensor &linked = program.tensor(holder.reference), view = taken(program, node);
  // One step of a long input need not read all of it.
  const auto part = holder.misshapen
                        ? std::nullopt
                        : same_view(linked.geometry, view.geometry, candidate.tensor(holder.candidate));
  Array values =
      as_seen_through(read_once(candidate, part.value_or(candidate.tensor(holder.candidate))), linked, view);
  if (is_inexact(linked.geometry.dtype) && !is_inexact(values.dtype)) values = to_doubles(values);
  // Attention takes flags and numbers for two kinds of mask.
  if (linked.geometry.dtype == DType::kBool) values = as_flags(values).value_or(values);
  return side.inputs[node] =
             part || holder.misshapen ? values : project(values, linked.geometry, view.geometry);
}

std::optional<Array> Trial::run(Replayed& side, NodeId node, const Changes* changes) {
  StepResults fresh;
  const auto outcome = side.replay.run(node, changes != nullptr ? *changes : Changes(),
                                       changes != nullptr ? fresh : *side.results);
  if (const Array* values = std::get_if<Array>(&outcome)) return *values;
  if (changes == nullptr && !obstacle_) obstacle_ = std::get<Obstacle>(outcome);
  return std::nullopt;
}

const Array* Trial::result(Replayed& side) {
  if (!side.result) side.result = run(side, side.replay.region.result, nullptr);
  const std::optional<Array>& known = *side.result;
  return known ? &*known : nullptr;
}

const Array* Trial::wanted() { return result(reference_); }
const Array* Trial::said() { return result(candidate_); }
const Array* Trial::got() { return said() != nullptr ? said() : recorded(); }

const Array* Trial::recorded() {
  if (!recorded_) recorded_ = readable_values(candidate, taken(candidate, link.candidate));
  const std::optional<Array>& known = *recorded_;
  return known ? &*known : nullptr;
}

std::optional<Array> Trial::reference_with(const Changes& changes) {
  return run(reference_, link.reference, &changes);
}
std::optional<Array> Trial::candidate_with(const Changes& changes) {
  return run(candidate_, link.candidate, &changes);
}
std::optional<Array> Trial::reference_value(NodeId node) { return run(reference_, node, nullptr); }
std::optional<Array> Trial::candidate_value(NodeId node) { return run(candidate_, node, nullptr); }

std::optional<Array> Trial::candidate_value(NodeId node, const Changes& changes) {
  Region before = regions.candidate;
  const auto writes = candidate.writes(node);
  std::erase_if(before.steps, [&](StepId id) { return writes.empty() || id > writes.back().step; });
  StepResults results;
  const auto outcome = Replay{candidate, before, engine, candidate_.replay.input}.run(node, changes, results);
  const Array* values = std::get_if<Array>(&outcome);
  return values != nullptr ? std::optional(*values) : std::nullopt;
}

std::vector<NodeId> Trial::whole_frontier() const {
  const Program& program = reference;
  const auto nodes = regions.reference.frontier | std::views::keys;
  std::vector<NodeId> whole;
  std::ranges::copy_if(nodes, std::back_inserter(whole), [&](NodeId node) {
    return std::ranges::none_of(nodes, [&](NodeId other) {
      return program.snapshot_id(other) == program.snapshot_id(node) &&
             program.numel(other) > program.numel(node) &&
             covers(program.geometry(other), program.geometry(node));
    });
  });
  return whole;
}

double Trial::deviation_between(const Array& reference_result, const Array& candidate_result) const {
  if (link.misshapen && squeezed(reference_result.shape) != squeezed(candidate_result.shape)) return INFINITY;
  return deviation_beside_large(reference_result, candidate_result);
}

double Trial::rounding_allowance() {
  if (rounding_allowance_) return *rounding_allowance_;
  const bool own = said() != nullptr && !candidate_steps.empty();
  double allowed = std::max(kernel_allowance(reference, regions.reference, precision),
                            kernel_allowance(candidate, regions.candidate, precision));
  const Changes rounded{.noise = precision.epsilon};
  for (Replayed* side : {&candidate_, &reference_}) {
    // A table that only the reference computes, such as rotary angles, can be the ill-conditioned part.
    if (side == &candidate_ ? !own : own && regions.frontiers_agree) continue;
    const auto noisy = run(*side, side->replay.region.result, &rounded);
    const Array* exact = result(*side);
    if (exact == nullptr || !noisy || has_discontinuity()) continue;
    const double margin = precision.is_reduced() ? kReducedConditioningMargin : kConditioningMargin;
    if (const double moved = deviation(*exact, *noisy); std::isfinite(moved))
      allowed = std::max(allowed, margin * moved);
  }
  return *(rounding_allowance_ = allowed);
}

bool Trial::shares_weights() {
  const auto& offered = regions.candidate.weights;
  return regions.reference.weights.size() == offered.size() &&
         std::ranges::all_of(regions.reference.weights, [&](NodeId weight) {
           return std::ranges::any_of(offered, [&](NodeId other) { return pair.same_weight(weight, other); });
         });
}

double Trial::allowance() {
  if (allowance_) return *allowance_;
  // A value that one side takes as given has been rounded in ways that the other's replay knows nothing of.
  if (said() == nullptr || recorded() == nullptr || !regions.frontiers_agree ||
      has_float_leaves(reference, regions.reference) || has_float_leaves(candidate, regions.candidate)) {
    return *(allowance_ = rounding_allowance());
  }
  const double rounding = has_discontinuity() ? 0 : deviation(*said(), *recorded());
  // One input may be another after rounding, which a region that cancels amplifies.
  if (!precision.is_reduced() && rounding > kIllConditioned && regions.candidate.frontier.size() > 1 &&
      has_unmatched_steps())
    return *(allowance_ = rounding_allowance());
  if (precision.stored_epsilon <= kFloat32Epsilon ||
      (shares_weights() && regions.candidate.leaves.empty() && regions.reference.leaves.empty())) {
    return *(allowance_ = kConstantRounding + std::min(2 * rounding, kMaxAmplifiedConstant));
  }
  return *(allowance_ = precision.epsilon + std::min(2 * rounding, precision.epsilon));
}

double Trial::explained_limit() { return std::max(allowance(), kMaxAmplifiedConstant); }

bool Trial::is_explained(double residual) {
  const double before =
      wanted() != nullptr && got() != nullptr ? deviation_between(*wanted(), *got()) : INFINITY;
  return residual <= std::min(explained_limit(), (1 - kExplainedShare) * before);
}

bool Trial::agrees_with(Side side, const Changes& changes) {
  const auto changed = side == Side::kReference ? reference_with(changes) : candidate_with(changes);
  const Array* other = side == Side::kReference ? got() : wanted();
  if (!changed || other == nullptr) return false;
  const double residual = deviation_between(*changed, *other);
  return residual <= kMaxAmplifiedConstant || residual <= explained_limit();
}

std::optional<Proof> Trial::reference_reproduces(const Changes& changes) {
  const auto changed = reference_with(changes);
  if (!changed || got() == nullptr || !is_explained(deviation_between(*changed, *got()))) return std::nullopt;
  last_proved = {Side::kReference, changes};
  // The report quotes the distance to what the candidate really computed.
  const double to_recorded = recorded() != nullptr ? deviation(*changed, *recorded()) : INFINITY;
  return Proof{Proof::kReproduced, std::isfinite(to_recorded) ? to_recorded : deviation(*changed, *got())};
}

std::optional<Proof> Trial::candidate_repaired(const Changes& changes) {
  const auto changed = candidate_with(changes);
  if (!changed || wanted() == nullptr) return std::nullopt;
  const Proof proof{Proof::kRepaired, deviation_between(*wanted(), *changed)};
  if (!is_explained(proof.residual)) return std::nullopt;
  last_proved = {Side::kCandidate, changes};
  return proof;
}

bool Trial::has_discontinuity() const {
  return !regions.reference.jumps(reference).empty() || !regions.candidate.jumps(candidate).empty();
}

bool Trial::has_unmatched_steps() const {
  return std::ranges::any_of(reference_steps,
                             [&](StepId id) { return matching.candidate_of(id) == kNone; }) ||
         std::ranges::any_of(candidate_steps, [&](StepId id) { return matching.reference_of(id) == kNone; });
}

}  // namespace layerdiff
