// The report as one self-contained page of under 10 MB.
#pragma once

#include <functional>
#include <map>

#include "analyzer/render/page/rows.h"

namespace layerdiff {

// Gathers what the page shows while a comparison has the tensors at hand.
class HtmlReport {
 public:
  using Progress = std::function<void(size_t done, size_t total)>;

  explicit HtmlReport(Progress progress) : progress_(std::move(progress)) {}

  // For each pair of recorded processes.
  void inspect(const Assessment& assessment, const Report& report);
  // For each pair of tensors that are compared by name, in the report's order.
  void observe(const Layer& layer, const Array& reference, const Array& candidate);

  std::string page(const Report& report, const std::string& reference, const std::string& candidate);

 private:
  bool has_room(size_t remoteness) const { return remoteness < nearest_dropped_; }
  // Returns its key. It makes room by dropping the most remote details, perhaps this one.
  size_t keep(size_t remoteness, std::string detail);
  void list_by_name(const Report& report);

  Progress progress_;
  std::vector<PageRow> rows_;
  size_t processes_ = 0;
  std::map<std::pair<size_t, size_t>, std::string> details_;  // by remoteness and key
  size_t detail_bytes_ = 0;
  size_t next_key_ = 0;
  size_t nearest_dropped_ = SIZE_MAX;
  std::vector<std::optional<size_t>> observed_;  // the key of each observed pair's detail
  size_t differing_ = 0;                         // among them
};

}  // namespace layerdiff
