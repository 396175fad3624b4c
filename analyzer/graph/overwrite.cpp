#include "analyzer/graph/overwrite.h"

#include "recorder/blob_store.h"
#include "recorder/error.h"

namespace layerdiff {

void overwrite(Program& program, const Tensor& tensor, const Array& values, SnapshotId rest_from) {
  const Geometry& geometry = tensor.geometry;
  const auto stored = narrowed(values, geometry.dtype);
  if (!stored || numel(*stored) != geometry.numel()) throw Error("");
  if (geometry.numel() == 0) return;
  StoredSnapshot& snapshot = program.trace.snapshots[tensor.snapshot];
  const TensorStore& store = program.store();
  const uint64_t begin = geometry.span().begin / kPieceBytes * kPieceBytes,
                 end = std::min(snapshot.bytes, piece_count(geometry.span().end) * kPieceBytes);
  const Array bytes = make_zeros(DType::kUInt8, {static_cast<int64_t>(end - begin)});
  const Tensor rest{rest_from, {DType::kUInt8, bytes.shape, {1}, static_cast<int64_t>(begin)}};
  if (stored_elements(geometry) * info(geometry.dtype).size < end - begin && store.has(rest))
    store.read(rest, bytes.data.get());
  scatter(geometry, with_signs_flipped(*stored, tensor.conjugated, tensor.negated).data.get(),
          bytes.data.get() + (geometry.span().begin - begin));
  for (uint64_t first = begin; first < end; first += kPieceBytes) {
    const Bytes piece = bytes_of(bytes).subspan(first - begin, std::min(kPieceBytes, end - first));
    const Hash hash = snapshot.pieces[static_cast<int64_t>(first / kPieceBytes)] = content_hash(piece);
    if (!store.blobs().holds(hash)) store.blobs().stand_in(hash, piece);
  }
}

}  // namespace layerdiff
