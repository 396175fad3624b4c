#pragma once

#include "analyzer/system/words.h"
#include "recorder/trace_index.h"

namespace layerdiff {

using Indexes = std::vector<std::unique_ptr<TraceIndex>>;

// Of the processes that ran a model or trained one, by rank, or of the only process. None if the trace is not
// whole: reading all of it then says what is wrong.
Indexes index_processes(const std::filesystem::path& trace);

}  // namespace layerdiff
