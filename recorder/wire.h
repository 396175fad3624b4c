#pragma once

#include <functional>
#include <vector>

#include "recorder/records.h"

namespace layerdiff {

void append_record(const Record& record, std::vector<std::byte>& stream);

// Skips records with a tag from a later release. Returns about how much memory the records take.
// Throws DamagedTrace, and Error if that would be more than `memory`.
uint64_t parse_records(Bytes stream, const std::function<void(Record&&)>& consume,
                       uint64_t memory = UINT64_MAX);

}  // namespace layerdiff
