#pragma once

#include <filesystem>
#include <map>
#include <unordered_map>

#include "recorder/records.h"

namespace layerdiff {

using Event = std::variant<Settings, Parameter, Operator, Enter, Leave, RawAccess>;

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
  std::unordered_map<Hash, Blob> blobs;
  std::unordered_map<Hash, std::vector<std::byte>> contents;  // in place of blobs, for a trace made in memory
  std::vector<Event> events;
  std::vector<std::string> notes;
  std::multimap<uint64_t, Unread> unread;  // by call
  std::string incomplete;                  // why the records end early; empty when they are whole
  bool damaged = false;                    // and not merely unfinished

  std::string property(const std::string& key) const;
};

// Keeps all that precedes a cut or a damaged frame.
ProcessTrace read_process(const std::filesystem::path& directory);

}  // namespace layerdiff
