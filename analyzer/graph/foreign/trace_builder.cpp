#include "analyzer/graph/foreign/trace_builder.h"

#include "analyzer/tensor/overlap.h"
#include "analyzer/tensor/stored_values.h"
#include "recorder/error.h"

namespace layerdiff::foreign {

std::optional<Array> TraceBuilder::values(const Tensor& tensor) const try {
  return store_.has(tensor) ? std::optional(read_array(store_, tensor)) : std::nullopt;
} catch (const Error&) {
  return std::nullopt;  // the program finds any damage again, for the report
}

Tensor TraceBuilder::add_tensor(DType dtype, Shape shape) {
  const Tensor tensor{static_cast<SnapshotId>(made.snapshots.size()),
                      Geometry::contiguous(dtype, std::move(shape))};
  made.snapshots.push_back(
      {{tensor.snapshot, tensor.geometry.dense_bytes(), "cpu", SnapshotOrigin::kOperator}, {}});
  return tensor;
}

Tensor TraceBuilder::add_constant(const Array& values) {
  const Tensor tensor = add_tensor(values.dtype, values.shape);
  made.snapshots.back().origin = SnapshotOrigin::kFirstSeen;
  put_values(tensor.snapshot, values);
  return tensor;
}

void TraceBuilder::take_values(SnapshotId into, const Tensor& tensor) {
  const StoredSnapshot& from = recorded.snapshots[tensor.snapshot];
  made.snapshots[into] = {{into, from.bytes, from.device, from.origin}, from.pieces};
}

void TraceBuilder::put_values(SnapshotId into, const Array& values) {
  int64_t index = 0;
  for (Bytes rest = bytes_of(values); !rest.empty();) {
    const Bytes piece = rest.first(std::min<size_t>(rest.size(), kPieceBytes));
    const Hash hash = made.snapshots[into].pieces[index++] = content_hash(piece);
    if (recorded.blob(hash) == nullptr) made.contents[hash].assign(piece.begin(), piece.end());
    rest = rest.subspan(piece.size());
  }
}

bool TraceBuilder::fill_through(const Tensor& view, const Array& values) {
  if (view.geometry.dense_bytes() != made.snapshots[view.snapshot].bytes ||
      stored_elements(view.geometry) != view.geometry.numel())
    return false;
  const Array stored = make_array(values.dtype, values.shape);
  scatter(view.geometry, values.data.get(), stored.data.get());
  put_values(view.snapshot, stored);
  return true;
}

SchemaId TraceBuilder::schema_for(Schema schema) {
  Names key{schema.name, schema.overload};
  for (const SchemaArgument& argument : schema.arguments) key.push_back(argument.name);
  const auto [known, is_new] = schemas_.try_emplace(key, recorded.schemas.size() + schemas_.size());
  if (is_new) made.schemas.push_back(std::move(schema));
  return known->second;
}

void TraceBuilder::move_into(ProcessTrace& trace) && {
  trace.schemas.insert(trace.schemas.end(), made.schemas.begin() + 1, made.schemas.end());
  trace.snapshots = std::move(made.snapshots);
  trace.events = std::move(made.events);
  trace.quantized = std::move(made.quantized);
  trace.contents.merge(made.contents);
  trace.digests.clear();
}

}  // namespace layerdiff::foreign
