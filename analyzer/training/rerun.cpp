#include "analyzer/training/rerun.h"

#include "analyzer/graph/overwrite.h"
#include "analyzer/training/calls.h"

namespace layerdiff {

Rerun::Rerun(TrainingStep& own_step, LazyEngine& own_engine, CarriedState& carried)
    : step(own_step), engine(own_engine), program_(*step.program), carried_(carried) {
  for (SnapshotId id = 1; id < program_.trace.snapshots.size(); ++id) {
    const auto kept = carried_.by_storage.find(program_.trace.snapshots[id].storage);
    if (kept == carried_.by_storage.end() || !kept->second.replaces ||
        kept->second.replaces != program_.store().fingerprint(whole(id)))
      continue;
    set(whole(id), kept->second.bytes);
    carried_.by_storage.erase(kept);
  }
  for (const Operator* op : step.forward) {
    for (const Tensor& read : step.reads_of(*op)) take_over_statistics(read);
  }
}

Tensor Rerun::whole(SnapshotId snapshot) const {
  return {snapshot, Geometry::contiguous(DType::kUInt8,
                                         {static_cast<int64_t>(program_.trace.snapshots[snapshot].bytes)})};
}

void Rerun::write(const Tensor& tensor, const Array& values, SnapshotId rest_from) {
  const TensorStore& store = program_.store();
  const auto recorded = store.fingerprint(whole(tensor.snapshot));
  overwrite(program_, tensor, values, rest_from);
  if (tensor.geometry.numel() == 0) return;
  if (!recorded || recorded != store.fingerprint(whole(tensor.snapshot)))
    changed_.emplace(tensor.snapshot, recorded);
}

void Rerun::set(const Tensor& tensor, const Array& values) { write(tensor, values, tensor.snapshot); }

// A norm writes them without saying so, and they show as a new snapshot when they are next read.
void Rerun::take_over_statistics(const Tensor& read) {
  const auto kept = carried_.by_storage.find(step.storage_of(read));
  if (kept == carried_.by_storage.end() || kept->second.replaces || statistics_read_.contains(read.snapshot))
    return;
  if (numel(kept->second.bytes) == read.geometry.numel()) set(read, kept->second.bytes);
  carried_.by_storage.erase(kept);
}

void Rerun::keep_statistics(const Operator& op, std::span<const Array> extra) {
  const OperatorKind& kind = program_.kind(op.schema);
  if (!kind.is_in_training_mode(op)) return;
  step.for_each_operand(op, [&](const Tensor& tensor, size_t argument) {
    if (extra.empty() || !kind.has_role(argument, Arg::kMean | Arg::kVariance)) return;
    statistics_read_.insert(tensor.snapshot);
    carried_.by_storage[step.storage_of(tensor)] = {std::nullopt, extra[0]};
    extra = extra.subspan(1);
  });
}

bool Rerun::run(const Operator& op) try {
  const std::vector<Tensor> reads = step.reads_of(op);
  for (const Tensor& read : reads) take_over_statistics(read);
  const auto base_of = [&](const Tensor& tensor) { return program_.trace.snapshots[tensor.snapshot].base; };
  const auto is_changed = [&](const Tensor& tensor) { return has_changed(tensor); };
  if (op.threw || program_.kind(op.schema).is(Op::kUninitialised) || op.written.empty()) return true;
  const auto is_pinned = [&](const Tensor& tensor) { return pinned_.contains(tensor.snapshot); };
  if (std::ranges::all_of(op.written, is_pinned)) return true;
  if (std::ranges::none_of(reads, is_changed)) {
    for (const Tensor& tensor : op.written) {
      if (changed_.contains(base_of(tensor))) write(tensor, program_.values(tensor), base_of(tensor));
    }
    return true;
  }
  const std::vector<Tensor> outputs = outputs_of(op);
  const std::vector<Array> results = results_of(step, op, engine);
  if (results.size() < outputs.size()) return false;
  for (size_t index = 0; index < outputs.size(); ++index) {
    const Tensor& output = outputs[index];
    if (std::ranges::count(op.written, output) > 0 && !is_pinned(output))
      write(output, results[index], base_of(output) != 0 ? base_of(output) : output.snapshot);
  }
  keep_statistics(op, std::span(results).subspan(outputs.size()));
  return true;
} catch (const std::runtime_error&) {
  return false;
}

const Operator* Rerun::run_forward() {
  const Operator* failed = nullptr;
  for (const Operator* op : step.forward) {
    if (!run(*op) && failed == nullptr) failed = op;
  }
  return failed;
}

const Operator* Rerun::run_update(size_t count) {
  std::set<SnapshotId> own;
  for (const Operator& op : std::span(step.update).first(count)) {
    if (!run(op)) return &op;
    for (const Tensor& tensor : op.written) own.insert(tensor.snapshot);
    if (!program_.kind(op.schema).is(Op::kGivesNumber) || op.results.empty()) continue;
    for (const Tensor& read : step.reads_of(op)) {
      if (!has_changed(read) || !own.contains(read.snapshot) || read.geometry.numel() != 1) continue;
      const double now = doubles(to_doubles(program_.values(read)))[0],
                   then = op.results[0].real + static_cast<double>(op.results[0].integer);
      has_stale_number_ |= std::abs(now - then) > kUpdateDrift * std::abs(then);
    }
  }
  return nullptr;
}

void Rerun::carry_over() {
  for (const auto& [snapshot, recorded] : changed_) {
    if (recorded && step.read_later.contains(snapshot) && !statistics_read_.contains(snapshot))
      carried_.by_storage[program_.trace.snapshots[snapshot].storage] = {recorded,
                                                                         program_.values(whole(snapshot))};
  }
}

}  // namespace layerdiff
