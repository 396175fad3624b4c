// A mistake in a region that is too large to replay at once.
#include "analyzer/explain/hypotheses.h"
#include "analyzer/judge/slices.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

// Those that speak of no shape and no element, and so say the same of any rows.
constexpr Hypothesis* kOfAnyRows[] = {wrong_folded_norm, wrong_weights,         wrong_argument,
                                      guessed_argument,  missing_or_extra_step, different_steps};

bool holds_in_all(const Suspect& first, Hypothesis* hypothesis, const Explanation& found) {
  if (!first.last_proved || !first.rows) return false;
  const auto& [side, changes] = *first.last_proved;
  const RowRange start{first.rows->whole, first.rows->dim, 0, first.rows->count};
  for (std::optional rows = start; rows; rows = next_slice(*rows)) {
    Suspect slice(first.assessment, first.index, first.regions);
    slice.rows = rows;
    if (!keeps_rows_apart(slice, Side::kCandidate)) return false;
    if (holds_for_any_input(first, *first.last_proved)) {
      if (!slice.agrees_with(side, changes)) return false;
    } else if (!slice.agrees_with(side, {})) {
      const auto again = hypothesis(slice);
      if (!again || !again->proof || again->span != found.span) return false;
    }
  }
  return true;
}

}  // namespace

std::optional<Explanation> proved_in_slices(const Suspect& whole) try {
  if (!whole.judgement.slice || whole.regions.reads_unlinked_input) return std::nullopt;
  Suspect slice(whole.assessment, whole.index, whole.regions);
  slice.rows = whole.judgement.slice;
  for (Hypothesis* hypothesis : kOfAnyRows) {
    const auto found = hypothesis(slice);
    if (found && found->proof && holds_in_all(slice, hypothesis, *found))
      return with_non_finite_sequel(slice, *found);
  }
  return std::nullopt;
} catch (const DamagedTrace&) {
  return std::nullopt;  // the report names the damage
}

}  // namespace layerdiff
