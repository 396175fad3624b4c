// The arithmetic of cutting a storage into pieces.
#pragma once

#include <algorithm>

#include "hook/backend_api.h"
#include "recorder/records.h"

namespace layerdiff {

struct PieceRange {
  explicit PieceRange(ByteRange bytes) : begin(bytes.begin / kPieceBytes), end(piece_count(bytes.end)) {}
  uint64_t begin, end;
};

inline Snapshot successor(SnapshotOrigin origin, SnapshotId base, PieceRange replaced) {
  Snapshot snapshot;
  snapshot.origin = origin;
  snapshot.base = base;
  snapshot.replaced_begin = replaced.begin;
  snapshot.replaced_end = replaced.end;
  return snapshot;
}

inline ByteRange piece_bytes(const LiveStorage& storage, uint64_t index) {
  return {index * kPieceBytes, std::min(storage.bytes, (index + 1) * kPieceBytes)};
}

}  // namespace layerdiff
