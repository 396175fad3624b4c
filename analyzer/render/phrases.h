// What the forms of output have in common. Only to_table() makes its text printable.
#pragma once

#include "analyzer/compare/comparison.h"
#include "analyzer/show/inspection.h"
#include "analyzer/system/terminal.h"
#include "recorder/error.h"

namespace layerdiff {

std::string to_text(const Report& report, bool all_layers, bool in_colour);
std::string to_json(const Report& report);
std::string to_text(const std::vector<Shown>& processes, bool in_colour);
std::string to_text(const ShownPairs& pairs, bool in_colour);
std::string to_json(const std::vector<Shown>& processes);
std::string to_json(const ShownPairs& pairs);

struct Wording {
  std::string message;
  std::string proof, fix;  // empty if the cause is not proved
  std::string hint;        // where to look in that case
};

// A line of what differs. One side's is empty if it has no such step, and the two are equal for folded steps.
struct DifferenceLine {
  std::string reference, candidate;
};

std::vector<DifferenceLine> lines_of(const Difference& difference);
// "1e-05", or "float32[8,3] with 0.25 at [1,2]"
std::string value_of(const ShownArgument& argument, Side side);

Wording wording_of(const Finding& finding);
std::string sentence_of(const Obstacle& obstacle);
std::string sentence_of(const Sizes& sizes);
std::string sentence_of(const remark::Any& remark);
// Each only once, however many runs or processes gave rise to it; a file's, once for each side that reads it.
Names sentences_of(const std::vector<remark::Any>& remarks, bool with_next_steps = false);
inline Names doubts_of(const Report& report) { return sentences_of(report.doubts, true); }
// What the verdict leaves out comes first.
Names notes_of(const Report& report);

// "prefill" or "decode step 3". Empty for a run that is no part of a generation.
std::string step_name(int64_t generation_step);

const char* phase_name(Phase phase);

// How a layer came by its error.
enum class Standing : uint8_t {
  kIdentical,
  kRounding,
  kInherited,
  kUnchecked,
  kAtFault,
  kNotCompared,
  kWarning
};

Standing standing_of(const Layer& layer);
const char* standing_word(const Report& report, Standing standing);

// "blocks.0", "<model>" or "lstm:1.0"
std::string layer_label(const Layer& layer);
// "blocks.0 (Residual), run 0"
std::string place_phrase(const Report& report, const Place& place);
// "the model output is off by ..."
std::string output_phrase(const Report& report);
// The same, and the calls and samples that a match leaves out.
std::string outcome_phrase(const Report& report);
// The same, and whatever else it leaves out or allows.
std::string match_phrase(const Report& report);
// "94 of 94 reference outputs compared; no other fault."
std::string coverage_phrase(const Report& report);
// "threads is 1 here and 8 in the reference"
std::string setting_phrase(const SettingDifference& difference);

// A finding's cause, proof, fix and so on, each with its label. The first finding's also tell its effect.
std::vector<std::pair<std::string, std::string>> facts_of(const Report& report, const Finding& finding);

// "; did you mean 'a' or 'b'?", or nothing.
std::string suggestion(const Names& nearest);
// The error to throw when `name` finds nothing at all, or nothing in one run.
Error no_such_tensor(const fs::path& source, std::string_view name, std::span<const std::string> names,
                     std::optional<int64_t> missing_in_run);

// "a, b and 3 more"
std::string listed(std::span<const std::string> items, size_t most = 8);
std::string listed(std::span<const int64_t> numbers);

// Whether both are in one call of one model, in one process.
bool in_same_run(const Place& a, const Place& b);

// Whether the layer's fault is that of the one before it, whose very tensor it returns.
bool hands_on_fault(const Layer& layer, const Layer& before);

// The layer at which a finding shows, if its module is one of them.
std::optional<size_t> layer_of(std::span<const Layer> layers, const Finding& finding);

using Row = Names;

// Left-aligned columns, three spaces apart, with every cell made printable. A row's last cell does not widen
// its column. `tones` has one for each row, or is empty.
std::string to_table(std::vector<Row> rows, const std::vector<Tone>& tones = {});

}  // namespace layerdiff
