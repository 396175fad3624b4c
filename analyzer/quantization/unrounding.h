// A quantised program is run again with no rounding, and with the weights that its own were rounded from.
// Every other stage then sees a float program. What it really rounds is judged here.
#pragma once

#include "analyzer/explain/mistakes.h"

namespace layerdiff {

// A tensor that a program quantises, in one call.
struct Rounding {
  Tensor tensor;
  std::optional<Scheme> scheme;  // empty if this only notes a mistake
  std::optional<Grid> grid;      // of an activation, if the program chose it
  std::optional<mistake::Quantizer> mistake;
  double steps_spanned = 0;  // by a weight whose range is known
  double residual = 0;       // of the proof for that mistake
};

struct UnroundedProgram {
  std::shared_ptr<Program> recorded;  // in ATen's operators, and with the values that it had
  std::shared_ptr<Program> program;   // the same snapshots, with the rounding taken out
  std::vector<Rounding> roundings;
  std::set<SnapshotId> recomputed;
  std::set<SnapshotId> in_other_units;              // than were recorded, such as levels
  std::map<SnapshotId, std::string> still_rounded;  // by the operator that could not be run again
  std::set<SnapshotId> unchecked;  // results of kernels that could not be held to their inputs
  bool has_other_gelu = false;     // than it was recorded with

  // Gives the program its activations back as they were recorded.
  void show_recorded();
};

struct Unrounding {
  UnroundedProgram reference, candidate;
  std::optional<Side> incomplete;  // whose trace lacks values, so that some rounding may be left

  const UnroundedProgram& of(Side side) const { return side == Side::kReference ? reference : candidate; }
};

bool is_quantized(const std::shared_ptr<Program>& reference, const std::shared_ptr<Program>& candidate,
                  LazyEngine& engine);

// Empty if neither side is quantised. Where a trace lacks the values that would tell, `is_expected` decides.
std::optional<Unrounding> unround(const std::shared_ptr<Program>& reference,
                                  const std::shared_ptr<Program>& candidate, bool is_expected,
                                  LazyEngine& engine);

}  // namespace layerdiff
