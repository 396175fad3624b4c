#include "analyzer/quantization/audit.h"

#include <climits>
#include <ranges>

namespace layerdiff {
namespace {

using mistake::Quantizer;

NodeId end_on(const Link& link, Side side) {
  return side == Side::kReference ? link.reference : link.candidate;
}

struct PlacedRounding {
  const Rounding* rounding = nullptr;
  StepId own_step = kNone, reference_step = kNone, candidate_step = kNone;
  size_t link = 0;
  std::optional<Quantizer> mistake;
  bool is_on_both_sides = false;
};

// One side's roundings, each at a step of the reference and at a link.
class Placement {
 public:
  Placement(const Assessment& assessment, const UnroundedProgram& unrounded, Side side)
      : assessment_(assessment), program_(*unrounded.program), side_(side) {
    if (unrounded.roundings.empty()) return;
    for (size_t index = 0; index < assessment.links.size(); ++index) {
      const NodeId node = end_on(assessment.links[index], side);
      const SnapshotId id = program_.snapshot_id(node);
      if (assessment.links[index].is_obliged) leads_to_.emplace(id, index);
      if (!assessment.is_dropped(index) && !unrounded.in_other_units.contains(id) &&
          id < unrounded.recorded->trace.snapshots.size() &&
          unrounded.recorded->store().has(program_.tensor(node)))
        links_.emplace(program_.origin(node), index);
    }
    for (StepId id = 0; id < std::ssize(program_.steps); ++id) {
      for (const Operand& operand : program_.steps[id].operands)
        readers_[program_.snapshot_id(operand.node)].push_back(id);
    }
    for (const Step& step : program_.steps | std::views::reverse) {
      for (const NodeId output : step.outputs) {
        if (!leads_to_.contains(program_.snapshot_id(output))) continue;
        const size_t link = leads_to_[program_.snapshot_id(output)];
        leads_to_.emplace(program_.snapshot(output).base, link);
        for (const Operand& operand : step.operands)
          leads_to_.emplace(program_.snapshot_id(operand.node), link);
      }
    }
    for (const Rounding& rounding : unrounded.roundings) place(rounding);
  }

  std::vector<PlacedRounding> placed;

  // Not behind another mistake, which moves the values out of their calibrated range.
  void judge_ranges(std::set<SnapshotId> spoiled) {
    for (const PlacedRounding& it : placed) {
      if (it.mistake) spoiled.insert(program_.snapshot_id(program_.result(it.own_step)));
    }
    for (const Step& step : program_.steps) {
      const auto is_spoiled = [&](const Operand& in) {
        return spoiled.contains(program_.snapshot_id(in.node));
      };
      for (const NodeId output : step.outputs) {
        if (std::ranges::any_of(step.operands, is_spoiled)) spoiled.insert(program_.snapshot_id(output));
      }
    }
    // A layer is judged by the call in which it spans most.
    std::array<std::map<std::pair<ModuleId, double>, std::pair<double, PlacedRounding*>>, 2> spans;
    for (PlacedRounding& it : placed) {
      const Rounding& rounding = *it.rounding;
      const ModuleId module = assessment_.reference.steps[it.reference_step].module();
      if (rounding.steps_spanned > 0) spans[0][{module, it.own_step}] = {rounding.steps_spanned, &it};
      if (!rounding.grid || it.mistake || it.is_on_both_sides || spoiled.contains(rounding.tensor.snapshot))
        continue;
      const auto values = values_that_count(rounding.tensor);
      if (!values) continue;
      const GridError error = error_on(*rounding.grid, *values);
      const Grid::Levels& levels = rounding.grid->levels[0];
      if (error.ratio() > kClippingRatio)
        it.mistake = {Quantizer::kClips,
                      rounding.scheme.value_or(Scheme()).what == Scheme::kWeights,
                      error.ratio(),
                      rounding.grid->levels.size() == 1 ? levels : Grid::Levels(),
                      {0, error.smallest, error.largest}};
      if (rounding.grid->mantissa_bits > 0 || (levels.high - levels.low) / levels.step > kMostSteps + 1 ||
          numel(*values) < kFewestToSpan || error.steps_spanned == 0)
        continue;
      auto& most = spans[1][{module, levels.step}];
      if (error.steps_spanned > most.first) most = {error.steps_spanned, &it};
    }
    for (const auto& peers : spans) find_coarse(peers);
  }

 private:
  StepId counterpart(StepId id) const {
    if (side_ == Side::kCandidate) return assessment_.matching.reference_of(id);
    return assessment_.matching.candidate_of(id) != kNone ? id : kNone;
  }

  StepId nearest_matched(const std::vector<StepId>& seeds, std::vector<StepId> Step::* edges) const {
    const auto is_unmatched = [&](StepId id) { return counterpart(id) == kNone; };
    const std::vector<StepId> near =
        std::ranges::all_of(seeds, is_unmatched) ? reach(program_, seeds, edges, is_unmatched) : seeds;
    const auto found = std::ranges::find_if_not(near, is_unmatched);
    return found == near.end() ? kNone : *found;
  }

  // Past copies.
  std::vector<StepId> readers_of(SnapshotId snapshot) const {
    std::vector<StepId> found;
    std::vector pending{snapshot};
    for (size_t next = 0; next < pending.size() && next < kSearchLimit; ++next) {
      const auto readers = readers_.find(pending[next]);
      for (const StepId id : readers != readers_.end() ? readers->second : std::vector<StepId>()) {
        if (program_.steps[id].is(Op::kCopies)) {
          pending.push_back(program_.snapshot_id(program_.result(id)));
        } else {
          found.push_back(id);
        }
      }
    }
    return found;
  }

  // A quantiser between two layers belongs to the one before, unless it lies in a module with the next.
  StepId layer_of(const Rounding& rounding) const {
    const NodeId node = program_.view(rounding.tensor);
    const StepId next = nearest_matched(readers_of(rounding.tensor.snapshot), &Step::children);
    const auto writes = program_.writes(node);
    if (rounding.scheme && rounding.scheme->what == Scheme::kWeights) return next;
    if (writes.empty()) return kNone;
    const StepId origin = program_.origin(node);
    StepId before = origin == kNone ? kNone : nearest_matched({origin}, &Step::parents);
    if (before == kNone) return next;
    const ModuleId own = program_.steps[writes.back().step].module();
    const auto closeness = [&](StepId id) {
      return program_.common_ancestor(own, program_.steps[id].module());
    };
    if (next != kNone && closeness(next) > closeness(before)) return next;
    while ((program_.steps[before].is(Op::kRectifies) ||
            assessment_.matching.is_separate_bias(side_ == Side::kCandidate ? before : kNone)) &&
           program_.steps[before].parents.size() == 1 &&
           counterpart(program_.steps[before].parents[0]) != kNone)
      before = program_.steps[before].parents[0];
    return before;
  }

  void place(const Rounding& rounding) {
    StepId layer = layer_of(rounding);
    // A run with no counterpart is near a paired one by way of its cache.
    const StepId own = program_.origin(program_.view(rounding.tensor));
    if (layer != kNone && own != kNone && program_.steps[own].run() > program_.steps[layer].run() &&
        program_.steps[layer].run() != kNoRun)
      layer = kNone;
    if (layer != kNone && !links_.empty()) {
      const auto link = links_.lower_bound(layer);
      const StepId other = side_ == Side::kCandidate ? layer : assessment_.matching.candidate_of(layer);
      placed.push_back({&rounding, layer, counterpart(layer), other,
                        (link != links_.end() ? link : std::prev(link))->second, rounding.mistake});
    } else if (const auto link = leads_to_.find(rounding.tensor.snapshot); link != leads_to_.end()) {
      // It counts even if nothing near it has a counterpart.
      const RunPair& runs = assessment_.alignment.run_pairs[assessment_.links[link->second].run_pair];
      placed.push_back({&rounding, side_ == Side::kCandidate ? runs.candidate_entry : runs.reference_entry,
                        runs.reference_entry, runs.candidate_entry, link->second, rounding.mistake});
    }
  }

  // What an activation would cut off anyway is not lost.
  std::optional<Array> values_that_count(const Tensor& tensor) const {
    const std::vector<StepId> readers = readers_of(tensor.snapshot);
    const bool is_cut = readers.size() == 1 && program_.steps[readers[0]].is(Op::kRectifies) &&
                        program_.numel(program_.result(readers[0])) == tensor.geometry.numel();
    return readable_values(program_, is_cut ? program_.tensor(program_.result(readers[0])) : tensor);
  }

  static void find_coarse(const auto& peers) {
    std::vector<double> spans;
    for (const auto& [span, it] : peers | std::views::values) spans.push_back(span);
    std::ranges::sort(spans);
    for (const auto& [span, it] : peers | std::views::values) {
      const double typical = spans[spans.size() / 2];
      const std::optional<Grid>& grid = it->rounding->grid;
      const Grid::Levels levels = grid ? grid->levels[0] : Grid::Levels();
      const double range = (levels.high - levels.low) / levels.step;
      const bool is_coarse = grid ? span * kUnusedOutright < range ||
                                        (span * kUnusedRange < range && span * kUnusedAmongPeers < typical)
                                  : span * kUnusedByWeights < typical;
      if (is_coarse && !it->mistake) it->mistake = {Quantizer::kCoarse, !grid, span, levels};
    }
  }

  const Assessment& assessment_;
  const Program& program_;
  const Side side_;
  std::multimap<StepId, size_t> links_;  // that have recorded values, by the step that computes them
  std::unordered_map<SnapshotId, std::vector<StepId>> readers_;
  std::unordered_map<SnapshotId, size_t> leads_to_;  // a link on which an obligation rests
};

// What both sides round alike is no difference.
void pair_roundings(std::vector<PlacedRounding>& wanted, std::vector<PlacedRounding>& got) {
  std::multimap<std::pair<StepId, Scheme>, PlacedRounding*> open;
  for (PlacedRounding& it : wanted) {
    if (const auto& scheme = it.rounding->scheme) open.emplace(std::pair(it.reference_step, *scheme), &it);
  }
  for (PlacedRounding& it : got) {
    const auto& scheme = it.rounding->scheme;
    const auto found = scheme ? open.lower_bound({it.reference_step, *scheme}) : open.end();
    if (!scheme || found == open.end() || found->first != std::pair(it.reference_step, *scheme)) continue;
    PlacedRounding& other = *open.extract(found).mapped();
    it.is_on_both_sides = other.is_on_both_sides = true;
    if (it.mistake && other.mistake && it.mistake->kind == other.mistake->kind)
      it.mistake = other.mistake = std::nullopt;
    const std::optional<Grid>&own = it.rounding->grid, &theirs = other.rounding->grid;
    if (own && theirs && !is_same_grid(*own, *theirs))
      it.mistake = {Quantizer::kOtherGrid, false, 0, own->levels[0], theirs->levels[0]};
  }
}

// The largest error that rounding gives an output. Empty if the two sides' outputs are identical.
std::optional<double> effect_of_rounding(const Assessment& assessment, const Unrounding& unrounding,
                                         Side side) {
  const UnroundedProgram& own = unrounding.of(side);
  double effect = 0;
  bool differs = false;
  for (const Link& link : assessment.links) {
    if (!link.is_obliged) continue;
    const auto recorded = [&](Side of) -> std::optional<Array> {
      const UnroundedProgram& it = unrounding.of(of);
      const Tensor& tensor = it.program->tensor(end_on(link, of));
      if (it.in_other_units.contains(tensor.snapshot) ||
          tensor.snapshot >= it.recorded->trace.snapshots.size())
        return std::nullopt;
      return readable_values(*it.recorded, tensor);
    };
    const auto wanted = recorded(Side::kReference), got = recorded(Side::kCandidate);
    differs |= !wanted || !got || deviation(*wanted, *got) != 0;
    const auto& rounded = side == Side::kReference ? wanted : got;
    const auto exact =
        link.role == LinkRole::kOutput ? readable_values(*own.program, end_on(link, side)) : std::nullopt;
    if (exact && rounded && is_inexact(exact->dtype))
      effect = std::max(effect, measure(*exact, *rounded).rel_l2);
  }
  return differs ? std::optional(effect) : std::nullopt;
}

Occurrence occurrence_at(const Assessment& assessment, const PlacedRounding& it, Explanation explanation) {
  const Program& reference = assessment.reference;
  const Step& step = reference.steps[it.reference_step];
  const RunPair& run_pair = assessment.alignment.run_pairs[assessment.links[it.link].run_pair];
  const StepId other = it.candidate_step;
  Blame blamed{place_of(reference, step.module(), run_pair.run->number),
               step.module(),
               it.reference_step,
               other,
               step.scope().site,
               assessment.candidate.steps[other].scope().site};
  blamed.place.generation_step = run_pair.generation_step;
  const std::pair order(blamed.place.run, static_cast<int64_t>(it.link));
  return {std::move(blamed),  std::move(explanation), {it.reference_step}, {other}, order, false,
          Witness{0, it.link}};
}

void merge_findings(std::vector<Finding> added, std::vector<Finding>& findings) {
  for (Finding& finding : added) {
    const auto later =
        std::ranges::find_if(findings, [&](const Finding& other) { return other.link > finding.link; });
    findings.insert(later, std::move(finding));
  }
}

}  // namespace

std::set<std::string> drop_rounded_findings(const std::deque<Assessment>& assessments,
                                            const Unrounding& unrounding, Findings& findings) {
  std::set<std::string> obstacles;
  const auto is_still_rounded = [&](const Link& link) {
    return std::ranges::any_of(std::array{Side::kReference, Side::kCandidate}, [&](Side side) {
      const UnroundedProgram& it = unrounding.of(side);
      const auto found = it.still_rounded.find(it.program->snapshot_id(end_on(link, side)));
      if (found != it.still_rounded.end()) obstacles.insert(found->second);
      return found != it.still_rounded.end();
    });
  };
  for (const Assessment& assessment : assessments) {
    for (size_t index = 0; index < assessment.links.size(); ++index) {
      const auto& metrics = assessment.metrics(index);
      if (assessment.links[index].is_obliged && !(metrics && metrics->identical))
        is_still_rounded(assessment.links[index]);
    }
  }
  std::erase_if(findings.findings, [&](const Finding& finding) {
    if (finding.witnesses.empty()) return false;
    const Assessment& assessment = assessments[finding.witnesses[0].assessment];
    const Link& link = assessment.links[finding.witnesses[0].link];
    if (is_still_rounded(link)) return true;
    const auto is_recomputed = [&](Side side) {
      const UnroundedProgram& it = unrounding.of(side);
      return it.recomputed.empty() || it.recomputed.contains(it.program->snapshot_id(end_on(link, side)));
    };
    const Cause cause = finding.explanation.cause;
    const bool may_have_left = link.role == LinkRole::kInput
                                   ? link.run_pair > 0 && cause == Cause::kInputValues
                                   : link.role != LinkRole::kInside && cause == Cause::kUnknown;
    if (!may_have_left || (is_recomputed(Side::kReference) && is_recomputed(Side::kCandidate))) return false;
    obstacles.emplace();
    return true;
  });
  return obstacles;
}

bool add_quantization(const Assessment& assessment, const Unrounding& unrounding, std::set<Cause> allowed,
                      Findings& findings) {
  std::array sides{Placement(assessment, unrounding.reference, Side::kReference),
                   Placement(assessment, unrounding.candidate, Side::kCandidate)};
  pair_roundings(sides[0].placed, sides[1].placed);
  std::vector<Occurrence> occurrences;
  bool is_all_float = true;
  for (const Side side : {Side::kReference, Side::kCandidate}) {
    Placement& own = sides[static_cast<size_t>(side)];
    const auto effect = own.placed.empty() ? std::nullopt : effect_of_rounding(assessment, unrounding, side);
    if (!effect) continue;
    std::set<SnapshotId> spoiled;
    for (const Finding& finding : findings.findings) {
      for (const Witness& witness : finding.witnesses) {
        if (witness.assessment == 0 && finding.explanation.cause != Cause::kPrecision)
          spoiled.insert(unrounding.of(side).program->identity(end_on(assessment.links[witness.link], side)));
      }
    }
    own.judge_ranges(std::move(spoiled));

    // Floats of 16 bits are a precision, and a finding of their own.
    const auto known_effect = unrounding.incomplete ? std::nullopt : effect;
    std::array kinds{mistake::Quantized{side, {}, known_effect},
                     mistake::Quantized{side, {}, known_effect, true}};
    const auto kind_of = [&](const Scheme& scheme) -> mistake::Quantized& {
      return kinds[scheme.is_float && scheme.bits > CHAR_BIT ? 1 : 0];
    };
    std::set<std::pair<Scheme, ModuleId>> seen;
    for (const PlacedRounding& it : own.placed) {
      const auto& scheme = it.rounding->scheme;
      if (!scheme || it.is_on_both_sides) continue;
      kind_of(*scheme).schemes[*scheme] +=
          seen.emplace(*scheme, assessment.reference.steps[it.reference_step].module()).second ? 1 : 0;
      is_all_float &= scheme->is_float;
    }
    kinds[1].shares_effect = !kinds[0].schemes.empty();
    for (PlacedRounding& it : own.placed) {
      if (const auto& scheme = it.rounding->scheme; scheme && !it.is_on_both_sides) {
        const mistake::Quantized& kind = kind_of(*scheme);
        occurrences.push_back(occurrence_at(
            assessment, it,
            spreading({kind.is_precision ? Cause::kPrecision : Cause::kQuantization, kind, Proof()})));
      }
      if (!it.mistake) continue;
      it.mistake->side = side;
      const Cause cause = it.mistake->kind == Quantizer::kKernel      ? Cause::kKernel
                          : it.mistake->kind == Quantizer::kOverflows ? Cause::kNonFinite
                                                                      : Cause::kArgument;
      occurrences.push_back(occurrence_at(
          assessment, it, {cause, *it.mistake, Proof{Proof::kObserved, it.rounding->residual}}));
    }
  }
  // Float8 is a precision too.
  if (is_all_float && allowed.contains(Cause::kPrecision)) allowed.insert(Cause::kQuantization);
  Findings added = group_findings(assessment.pair, occurrences, allowed);
  merge_findings(std::move(added.findings), findings.findings);
  merge_findings(std::move(added.warnings), findings.warnings);
  return std::ranges::any_of(sides, [](const Placement& side) { return !side.placed.empty(); });
}

bool drop_unfounded_findings(Findings& findings) {
  const auto is_unfounded = [](const Finding& it) {
    return !std::holds_alternative<mistake::Quantized>(it.explanation.what);
  };
  return std::erase_if(findings.findings, is_unfounded) + std::erase_if(findings.warnings, is_unfounded) > 0;
}

void quote_recorded_values(const std::deque<Assessment>& assessments, Findings& findings) {
  for (auto* some : {&findings.findings, &findings.warnings}) {
    for (Finding& finding : *some) {
      const mistake::Any& what = finding.explanation.what;
      if (!std::holds_alternative<mistake::Quantized>(what) && !std::holds_alternative<Quantizer>(what))
        continue;
      const Side side = std::holds_alternative<Quantizer>(what) ? std::get<Quantizer>(what).side
                                                                : std::get<mistake::Quantized>(what).side;
      finding.difference = difference_of(assessments, finding);
      StepLine line;
      (side == Side::kReference ? line.reference : line.candidate) = ShownStep{"quantize"};
      finding.difference.steps = {line};
      finding.difference.focus = finding.difference.earlier_steps = 0;
    }
  }
}

}  // namespace layerdiff
