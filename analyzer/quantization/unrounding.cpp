#include "analyzer/quantization/unrounding.h"

#include "analyzer/graph/ggml/opening.h"
#include "analyzer/graph/overwrite.h"
#include "analyzer/graph/quantized_operators.h"
#include "analyzer/quantization/edits.h"
#include "analyzer/quantization/sources.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

bool is_widened(const Program& recorded, const Edits& edits, SnapshotId id) {
  return edits.widened.contains(recorded.trace.snapshots[id].storage);
}

Tensor in_new_dtype(const Program& recorded, const Edits& edits, Tensor tensor) {
  const auto known = edits.widened.find(recorded.trace.snapshots[tensor.snapshot].storage);
  if (known != edits.widened.end() && info(known->second).size == info(tensor.geometry.dtype).size)
    tensor.geometry.dtype = DType::kFloat32;
  return tensor;
}

ProcessTrace edited_trace(const Program& recorded, const Edits& edits) {
  ProcessTrace trace = recorded.trace;
  const auto op_of = [&](StepId id) -> Operator& {
    return std::get<Operator>(trace.events[recorded.steps[id].event]);
  };
  for (const auto& [read, replacement] : edits.operands) {
    const TensorVisitor replace{
        [from = read.second, to = replacement](Tensor& tensor) { tensor = tensor == from ? to : tensor; }};
    replace(op_of(read.first).arguments);
  }
  const SchemaId copy = add_schema(trace, copy_schema());
  for (const auto& [id, source] : edits.copies) {
    Operator& op = op_of(id);
    const Tensor& result = recorded.tensor(recorded.result(id));
    op = {copy,
          op.scope,
          false,
          {{.kind = ValueKind::kTensor, .tensor = source}},
          {{.kind = ValueKind::kTensor, .tensor = result}},
          {result}};
  }
  for (const StepId id : edits.exact_gelus) ggml::make_gelu_exact(op_of(id));
  // One that writes nothing is no step.
  for (const StepId id : edits.removed) op_of(id).written.clear();

  if (edits.widened.empty()) return trace;
  const TensorVisitor widen{[&](Tensor& tensor) { tensor = in_new_dtype(recorded, edits, tensor); }};
  for (Event& event : trace.events) std::visit(widen, event);
  for (StoredSnapshot& snapshot : trace.snapshots) {
    const auto known = edits.widened.find(snapshot.storage);
    if (known == edits.widened.end()) continue;
    const uint64_t bytes =
        std::max(snapshot.bytes, snapshot.bytes / info(known->second).size * sizeof(float));
    snapshot = {{snapshot.storage, bytes, snapshot.device, snapshot.origin, snapshot.borrowed, snapshot.base},
                {}};
  }
  return trace;
}

class Recomputation {
 public:
  Recomputation(UnroundedProgram& result, LazyEngine& engine)
      : result_(result), program_(*result.program), engine_(engine) {}

  void put(const Tensor& tensor, const Array& values, SnapshotId rest_from) {
    const bool is_real = is_inexact(tensor.geometry.dtype) && !is_inexact(values.dtype);
    overwrite(program_, tensor, is_real ? to_doubles(values) : values, rest_from);
    changed_.insert(tensor.snapshot);
  }

  void run(const std::set<SnapshotId>& rewritten) {
    for (StepId id = 0; id < std::ssize(program_.steps); ++id) {
      const Step& step = program_.steps[id];
      const auto reads = [&](const auto& snapshots) {
        return std::ranges::find_if(step.operands, [&](const Operand& in) {
          return snapshots.contains(program_.snapshot_id(in.node));
        });
      };
      std::optional<std::string> obstacle;
      if (const auto stale = reads(result_.still_rounded); stale != step.operands.end())
        obstacle = result_.still_rounded[program_.snapshot_id(stale->node)];
      const bool is_due =
          reads(changed_) != step.operands.end() || rewritten.contains(program_.snapshot_id(step.result()));
      if (!is_due) {
        keep_neighbours(step);
      } else if (!compute(id)) {
        obstacle = obstacle.value_or(short_name(step));
      }
      if (result_.unchecked.contains(program_.snapshot_id(step.result())))
        obstacle = obstacle.value_or(short_name(step));
      for (const NodeId output : step.outputs) {
        if (obstacle) result_.still_rounded[program_.snapshot_id(output)] = *obstacle;
      }
    }
  }

 private:
  SnapshotId rest_for(NodeId output) const {
    return program_.snapshot(output).base != 0 ? program_.snapshot(output).base
                                               : program_.snapshot_id(output);
  }

  // What it writes beside values that have changed, as in a cache.
  void keep_neighbours(const Step& step) {
    for (const NodeId output : step.outputs) {
      const auto values = changed_.contains(program_.snapshot(output).base)
                              ? readable_values(program_, output)
                              : std::nullopt;
      if (!values) continue;
      put(program_.tensor(output), *values, rest_for(output));
      result_.recomputed.insert(program_.snapshot_id(output));
    }
  }

  bool compute(StepId id) try {
    const RecordedReplay replay(program_, {id}, engine_);
    if (!replay.has_inputs()) return false;
    StepResults results;
    for (const NodeId output : program_.steps[id].outputs) {
      const auto outcome = replay.run(output, {}, results);
      const Array* values = std::get_if<Array>(&outcome);
      if (values == nullptr) return false;
      put(program_.tensor(output), *values, rest_for(output));
      result_.recomputed.insert(program_.snapshot_id(output));
    }
    return true;
  } catch (const Error&) {
    return false;
  }

  UnroundedProgram& result_;
  Program& program_;
  LazyEngine& engine_;
  std::set<SnapshotId> changed_;
};

// Of the matrices that it reads.
int64_t weight_count(const Program& program, const Run& run) {
  int64_t count = 0;
  for (const StepId id : run.steps) {
    for (const Operand& operand : program.steps[id].operands)
      count += is_matrix_operand(program, program.steps[id], operand) ? program.numel(operand.node) : 0;
  }
  return count;
}

// A program may run the float model too, as it does to calibrate. Unrounded, the two could not be told apart.
void leave_out_float_runs(const OpenedProgram& opened, const Program& other, Edits& edits) {
  const Program& program = *opened.program;
  std::set<int64_t> rounding;
  for (const OpenedProgram::Kernel& kernel : opened.kernels) {
    for (const StepId id : opened.steps_of(kernel)) rounding.insert(program.steps[id].run());
  }
  for (const auto& [id, source] : edits.copies) rounding.insert(program.steps[id].run());
  for (const auto& [read, replacement] : edits.operands) rounding.insert(program.steps[read.first].run());
  if (rounding.empty()) return;
  std::map<int64_t, std::vector<const Run*>> by_size;
  std::map<int64_t, size_t> wanted;
  for (const auto& [number, run] : program.runs) by_size[weight_count(program, run)].push_back(&run);
  for (const auto& [number, run] : other.runs) ++wanted[weight_count(other, run)];
  for (const auto& [size, runs] : by_size) {
    const auto rounds = [&](const Run* run) { return rounding.contains(run->number); };
    if (size == 0 || runs.size() <= wanted[size] || std::ranges::none_of(runs, rounds)) continue;
    for (const Run* run : runs) {
      if (!rounds(run)) edits.removed.insert(run->steps.begin(), run->steps.end());
    }
  }
}

Edits edits_for(const OpenedProgram& opened, const OpenedProgram& other, LazyEngine& engine) {
  Edits edits;
  if (ggml::is_runtimes(opened.program->trace)) {
    restore_ggml_weights(opened, *other.program, edits);
    follow_exact_gelu(*opened.program, *other.program, edits);
    return edits;
  }
  restore_weights(*opened.program, *other.program, engine, edits);
  restore_small_weights(*opened.program, *other.program, edits);
  unround_activations(opened, *other.program, edits);
  leave_out_float_runs(opened, *other.program, edits);
  return edits;
}

UnroundedProgram unrounded(const OpenedProgram& opened, const Edits& edits, LazyEngine& engine) {
  const Program& recorded = *opened.program;
  if (opened.kernels.empty() && !opened.ggml.has_any() && edits.is_empty())
    return {opened.program, opened.program};
  UnroundedProgram result{opened.program, rebuilt(recorded, edited_trace(recorded, edits)),
                          kernel_roundings(opened, engine)};
  check_ggml_kernels(opened, engine, result);
  result.has_other_gelu = !edits.exact_gelus.empty();
  result.roundings.insert(result.roundings.end(), edits.roundings.begin(), edits.roundings.end());
  for (Rounding& rounding : result.roundings)
    rounding.tensor = in_new_dtype(recorded, edits, rounding.tensor);
  result.in_other_units = edits.in_other_units;

  Recomputation recomputation(result, engine);
  std::set<SnapshotId> rewritten, given;
  for (const auto& [tensor, values] : edits.values) {
    recomputation.put(in_new_dtype(recorded, edits, tensor), values(), tensor.snapshot);
    given.insert(tensor.snapshot);
  }
  for (SnapshotId id = 1; id < recorded.trace.snapshots.size(); ++id) {
    if (!is_widened(recorded, edits, id) || given.contains(id)) continue;
    const StoredSnapshot& snapshot = recorded.trace.snapshots[id];
    const DType dtype = edits.widened.at(snapshot.storage);
    const Tensor whole{
        id, Geometry::contiguous(dtype, {static_cast<int64_t>(snapshot.bytes / info(dtype).size)})};
    const auto values = snapshot.base == 0 ? readable_values(recorded, whole) : std::nullopt;
    if (values) recomputation.put(in_new_dtype(recorded, edits, whole), to_doubles(*values), id);
    rewritten.insert(id);
    result.in_other_units.insert(id);
  }
  for (const OpenedProgram::Kernel& kernel : opened.kernels) {
    for (const StepId id : opened.steps_of(kernel)) {
      if (recorded.steps[id].is(Op::kReplayable)) rewritten.insert(recorded.snapshot_id(recorded.result(id)));
    }
  }
  for (const ggml::Kernel& kernel : opened.ggml.kernels) {
    for (const StepId id : opened.steps_of({kernel.first_event, kernel.end_event}))
      rewritten.insert(recorded.snapshot_id(recorded.result(id)));
  }
  for (const auto& [id, source] : edits.copies) rewritten.insert(recorded.snapshot_id(recorded.result(id)));
  recomputation.run(rewritten);
  return result;
}

Unrounding unround_both(const std::shared_ptr<Program>& reference, const std::shared_ptr<Program>& candidate,
                        LazyEngine& engine) try {
  const OpenedProgram wanted = open_quantized(reference), got = open_quantized(candidate);
  return {unrounded(wanted, edits_for(wanted, got, engine), engine),
          unrounded(got, edits_for(got, wanted, engine), engine)};
} catch (const Error&) {
  return {{reference, reference}, {candidate, candidate}};  // as they are, which shows any damage
}

bool either_records_quantization(const Program& reference, const Program& candidate) {
  return may_have_unrounded_meaning(reference.trace) || may_have_unrounded_meaning(candidate.trace);
}

// As one does that is damaged, or was recorded in some modules alone.
bool lacks_values(const Program& program) {
  const auto is_lacking = [&](const Operand& in) {
    return program.writes(in.node).empty() && program.numel(in.node) > 0 && !program.has_values(in.node);
  };
  return program.trace.damaged || !program.store().find_damage().empty() ||
         std::ranges::any_of(
             program.steps, [&](const Step& step) { return std::ranges::any_of(step.operands, is_lacking); });
}

bool lacks_results(const UnroundedProgram& it) {
  return std::ranges::any_of(it.unchecked,
                             [&](SnapshotId id) { return it.recorded->trace.snapshots[id].pieces.empty(); });
}

}  // namespace

void UnroundedProgram::show_recorded() {
  for (const SnapshotId id : recomputed) {
    StoredSnapshot& snapshot = program->trace.snapshots[id];
    if (id < recorded->trace.snapshots.size() && !in_other_units.contains(id)) {
      snapshot.pieces = recorded->trace.snapshots[id].pieces;
    } else {
      snapshot.pieces.clear();
      snapshot.replaced_begin = 0;
      snapshot.replaced_end = piece_count(snapshot.bytes);
    }
  }
}

bool is_quantized(const std::shared_ptr<Program>& reference, const std::shared_ptr<Program>& candidate,
                  LazyEngine& engine) {
  return either_records_quantization(*reference, *candidate) ||
         !edits_for({reference}, {candidate}, engine).is_empty() ||
         !edits_for({candidate}, {reference}, engine).is_empty();
}

std::optional<Unrounding> unround(const std::shared_ptr<Program>& reference,
                                  const std::shared_ptr<Program>& candidate, bool is_expected,
                                  LazyEngine& engine) {
  if (reference->trace.is_sketch) return std::nullopt;
  Unrounding both = unround_both(reference, candidate, engine);
  const bool is_changed = both.reference.program != reference || both.candidate.program != candidate;
  if (!is_changed && !is_expected && !either_records_quantization(*reference, *candidate))
    return std::nullopt;
  if (lacks_values(*reference) || lacks_results(both.reference)) {
    both.incomplete = Side::kReference;
  } else if (lacks_values(*candidate) || lacks_results(both.candidate)) {
    both.incomplete = Side::kCandidate;
  }
  return is_changed || both.incomplete ? std::optional(std::move(both)) : std::nullopt;
}

}  // namespace layerdiff
