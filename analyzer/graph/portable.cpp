#include "analyzer/graph/portable.h"

#include <set>
#include <utility>

namespace layerdiff {
namespace {

// It lies where `neighbour` does, whose device decides on its precision.
Tensor add_snapshot(ProcessTrace& trace, const Geometry& like, const Tensor& neighbour) {
  const Tensor tensor{static_cast<SnapshotId>(trace.snapshots.size()),
                      Geometry::contiguous(like.dtype, like.shape)};
  Snapshot snapshot{.storage = ~uint64_t{tensor.snapshot},
                    .bytes = tensor.geometry.dense_bytes(),
                    .device = trace.snapshots[neighbour.snapshot].device};
  trace.snapshots.push_back({std::move(snapshot), {}});
  return tensor;
}

void store_listed(ProcessTrace& trace, Value& listed, const Tensor& neighbour) {
  std::vector<int64_t> numbers;
  for (const Value& item : std::exchange(listed.items, {})) numbers.push_back(item.integer);
  listed.tensor = add_snapshot(trace, {DType::kInt64, {std::ssize(numbers)}}, neighbour);
  const Bytes bytes = std::as_bytes(std::span(numbers));
  for (uint64_t index = 0; index < piece_count(bytes.size()); ++index) {
    const Bytes rest = bytes.subspan(index * kPieceBytes),
                piece = rest.first(std::min(rest.size(), kPieceBytes));
    const Hash hash = trace.snapshots.back().pieces[static_cast<int64_t>(index)] = content_hash(piece);
    trace.contents[hash].assign(piece.begin(), piece.end());
  }
}

}  // namespace

bool are_sound(const std::vector<PortableCall>& calls, const Operator& op) {
  std::set<SnapshotId> unwritten;
  for (const Tensor& tensor : op.written) unwritten.insert(tensor.snapshot);
  for (size_t index = 0; index < calls.size(); ++index) {
    unwritten.insert(PortableCall::passed_on_by(index));
    for (const Value& result : calls[index].results) {
      if (result.kind != ValueKind::kTensor || unwritten.erase(result.tensor.snapshot) == 0) return false;
    }
  }
  return true;
}

std::vector<std::pair<Schema, Operator>> spelled_out(ProcessTrace& trace, const Operator& op,
                                                     std::vector<PortableCall> calls) {
  std::vector<std::pair<Schema, Operator>> records;
  std::map<SnapshotId, SnapshotId> passed_on;
  const TensorVisitor take_over{[&](Tensor& tensor) {
    if (const auto earlier = passed_on.find(tensor.snapshot); earlier != passed_on.end())
      tensor.snapshot = earlier->second;
  }};
  for (PortableCall& call : calls) {
    Schema schema{call.name, call.overload};
    Operator portable{.scope = op.scope, .results = std::move(call.results)};
    for (auto& [name, value] : call.arguments) {
      take_over(value);
      if (value.kind == ValueKind::kTensor && value.tensor.snapshot == PortableCall::kListed)
        store_listed(trace, value, op.written[0]);
      schema.arguments.push_back({name, true, false});
      portable.arguments.push_back(std::move(value));
    }
    for (Value& result : portable.results) {
      if (const SnapshotId own = PortableCall::passed_on_by(records.size()); result.tensor.snapshot == own) {
        result.tensor = add_snapshot(trace, result.tensor.geometry, op.written[0]);
        passed_on[own] = result.tensor.snapshot;
      }
      portable.written.push_back(result.tensor);
    }
    records.emplace_back(std::move(schema), std::move(portable));
  }
  return records;
}

std::vector<const PortableRecords::Entry*> PortableRecords::add(ProcessTrace& trace, const Operator& op) {
  std::vector<const Entry*> added;
  for (auto& [schema, portable] : spelled_out(trace, op, portable_meaning(trace.schemas[op.schema], op))) {
    Names key{schema.name, schema.overload};
    for (const SchemaArgument& argument : schema.arguments) key.push_back(argument.name);
    const auto [known, is_new] = schemas_.try_emplace(key, schema, OperatorKind());
    if (is_new) known->second.second = kind_of(schema);
    added.push_back(&entries_.emplace_back(std::move(portable), &known->second.first, &known->second.second));
  }
  return added;
}

}  // namespace layerdiff
