// Mistakes in what a model returns, and in the rows that post-processing keeps.
#include "analyzer/explain/hypotheses.h"

namespace layerdiff {

namespace {

const Obligation* returned_value(const Suspect& suspect) {
  const std::vector<Obligation>& all = suspect.alignment.obligations;
  const auto own = std::ranges::find(all, std::optional(suspect.index), &Obligation::link);
  return own != all.end() && own->kind == Obligation::kReturned ? &*own : nullptr;
}

}  // namespace

bool is_part_of(const Array& part, const Array& whole) {
  if (numel(part) == 0 || numel(part) > numel(whole) || is_complex(part.dtype) || is_complex(whole.dtype))
    return false;
  const Array wanted = to_doubles(part), offered = to_doubles(whole);
  const double size = std::sqrt(moments(wanted).squares / static_cast<double>(numel(wanted)));
  return find_view(doubles(wanted), doubles(offered), Geometry::contiguous(offered.dtype, offered.shape),
                   kSameElement * size)
      .has_value();
}

std::optional<Explanation> wrong_output(Suspect& suspect) {
  const std::vector<Obligation>& all = suspect.alignment.obligations;
  const Obligation* own = returned_value(suspect);
  if (own == nullptr) return std::nullopt;
  const ModuleId model = suspect.run_pair.run->module;
  if (suspect.regions.unseen_sources)
    return Explanation{.what = mistake::UnseenOutput{own->wanted.name}, .module = model};
  if (suspect.wanted() == nullptr || suspect.got() == nullptr) return std::nullopt;

  const double allowed = output_allowance(suspect.precision);
  for (const Obligation& other : std::ranges::equal_range(all, own->run_pair, {}, &Obligation::run_pair)) {
    const NodeId node = other.link ? suspect.links[*other.link].reference : other.wanted.node;
    const double off = suspect.pair.deviation(node, suspect.link.candidate);
    const bool is_returned_itself =
        other.link && suspect.pair.deviation(node, suspect.links[*other.link].candidate) <= allowed;
    if (other.kind != Obligation::kReturned || other.link == own->link || off > allowed || is_returned_itself)
      continue;
    return Explanation{.cause = Cause::kOperator,
                       .what = mistake::ExchangedOutputs{own->wanted.name, other.wanted.name},
                       .proof = Proof{Proof::kObserved, off},
                       .module = model,
                       .spreads = true};
  }
  return std::nullopt;
}

std::optional<Explanation> wrong_output_shape(Suspect& suspect) {
  const Obligation* own = returned_value(suspect);
  if (own == nullptr || !suspect.link.misshapen || has_unlike_arguments(suspect) ||
      suspect.wanted() == nullptr || suspect.got() == nullptr)
    return std::nullopt;
  const Array &wanted = *suspect.wanted(), &got = *suspect.got();
  // A transpose is better told as one.
  const bool fits = numel(wanted) == numel(got) ? deviation(wanted, got) <= suspect.allowance()
                                                : is_part_of(got, wanted) || is_part_of(wanted, got);
  if (!fits) return std::nullopt;
  return Explanation{.cause = Cause::kLayout,
                     .what = mistake::OutputShape{own->wanted.name, wanted.shape, got.shape},
                     .proof = Proof(),
                     .module = suspect.run_pair.run->module};
}

std::optional<Explanation> other_rows(Suspect& suspect) {
  const Program &reference = suspect.reference, &candidate = suspect.candidate;
  const StepId selection = reference.origin(suspect.link.reference),
               other = candidate.origin(suspect.link.candidate);
  if (suspect.link.role != LinkRole::kAfterwards || !suspect.link.misshapen || selection == kNone ||
      other == kNone || !reference.steps[selection].is(Op::kTakesRows) ||
      !candidate.steps[other].is(Op::kTakesRows)) {
    return std::nullopt;
  }
  const Shape &wanted = reference.shape(suspect.link.reference),
              &got = candidate.shape(suspect.link.candidate);
  const auto [wanted_rows, got_rows] = std::ranges::mismatch(wanted, got);
  const bool are_rows = wanted.size() == got.size() && wanted_rows != wanted.end();
  const StepId chooser = reference.origin(reference.steps[selection].operands.back().node);
  const mistake::OtherRows rows{are_rows ? *wanted_rows : numel(wanted), are_rows ? *got_rows : numel(got),
                                chooser == kNone ? "" : short_name(reference.steps[chooser])};
  return Explanation{Cause::kOperator, rows, std::nullopt, selection, other};
}

}  // namespace layerdiff
