#include "analyzer/compare/indexes.h"

#include <algorithm>

#include "recorder/directory.h"
#include "recorder/error.h"

namespace layerdiff {

Indexes index_processes(const std::filesystem::path& trace) try {
  const auto processes = process_directories(trace);
  Indexes indexes;
  for (const auto& process : processes) {
    auto index = std::make_unique<TraceIndex>(process);
    if (index->has_runs() || index->has_updates() || processes.size() == 1)
      indexes.push_back(std::move(index));
  }
  std::ranges::stable_sort(indexes, {}, [](const auto& index) {
    const std::string rank = index->outline().property("rank");
    return std::pair(rank.size(), rank);
  });
  return indexes;
} catch (const Error&) {
  return {};
}

}  // namespace layerdiff
