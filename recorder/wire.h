#pragma once

#include <functional>
#include <vector>

#include "recorder/records.h"

namespace layerdiff {

void append_record(const Record& record, std::vector<std::byte>& stream);

// Skips records with a tag from a later release. Throws DamagedTrace.
void parse_records(Bytes stream, const std::function<void(Record&&)>& consume);

}  // namespace layerdiff
