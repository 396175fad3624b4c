#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <unordered_map>

#include "recorder/records.h"

namespace layerdiff {

using Event =
    std::variant<Settings, Parameter, Operator, Enter, Leave, RawAccess, Backward, Derivative, Gradient>;

struct StoredSnapshot : Snapshot {
  std::map<int64_t, Hash> pieces;
};

// One process's records, checked: every id and geometry in here is in range.
// The tables are indexed by id, so each starts with a blank entry.
struct ProcessTrace {
  std::filesystem::path directory;
  std::map<std::string, std::string> properties;
  std::vector<Schema> schemas{1};
  std::vector<Site> sites{1};
  std::vector<Module> modules{1};
  std::vector<StoredSnapshot> snapshots{1};
  std::vector<Blob> blobs;                                    // in the order of their hashes
  std::unordered_map<Hash, std::vector<std::byte>> contents;  // in place of blobs, for a trace made in memory
  std::vector<Event> events;
  std::vector<std::string> notes;
  std::multimap<uint64_t, Unread> unread;  // by call
  std::map<SnapshotId, Quantization> quantized;
  std::string incomplete;  // why the records end early; empty when they are whole
  bool damaged = false;    // and not merely unfinished

  bool is_sketch = false;  // so most contents are left out on purpose
  std::multimap<SnapshotId, Digest> digests;

  std::string property(const std::string& key) const;
  // Null if there is none.
  const Blob* blob(const Hash& hash) const;
};

using RecordConsumer = std::function<void(Record&&)>;

// Checks each record against those before it, and files it. Throws DamagedTrace.
RecordConsumer collector_of(ProcessTrace& trace);

// After the last record. Throws DamagedTrace if a chunk file is cut short.
void index_blobs(ProcessTrace& trace);

// The frames of a process's records, each with its offset. Throws DamagedTrace.
void for_each_frame(const std::filesystem::path& directory,
                    const std::function<void(uint64_t, Bytes)>& visit);

// Keeps all that precedes a cut or a damaged frame.
ProcessTrace read_process(const std::filesystem::path& directory);

}  // namespace layerdiff
