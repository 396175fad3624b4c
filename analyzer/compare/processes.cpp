#include "analyzer/compare/processes.h"

namespace layerdiff {
namespace {

std::string rank_of(const std::shared_ptr<Program>& program) { return program->trace.property("rank"); }

template <typename T>
void append(std::vector<T>& to, std::vector<T>& from) {
  std::ranges::move(from, std::back_inserter(to));
}

}  // namespace

std::vector<std::pair<std::shared_ptr<Program>, std::shared_ptr<Program>>> pair_processes(
    const Programs& references, const Programs& candidates, Report& report) {
  std::vector<std::pair<std::shared_ptr<Program>, std::shared_ptr<Program>>> pairs;
  const auto has_rank = [](const auto& program) { return !rank_of(program).empty(); };
  if (references.size() > 1 && std::ranges::all_of(references, has_rank) &&
      std::ranges::all_of(candidates, has_rank)) {
    std::map<std::string, std::array<std::vector<std::shared_ptr<Program>>, 2>> ranks;
    for (const auto& program : references) ranks[rank_of(program)][0].push_back(program);
    for (const auto& program : candidates) ranks[rank_of(program)][1].push_back(program);
    for (const auto& program : references) {
      auto& offered = ranks[rank_of(program)][1];
      if (offered.empty()) {
        report.leave_open(remark::MissingRank{rank_of(program), Side::kCandidate});
      } else {
        pairs.emplace_back(program, offered.front());
        offered.erase(offered.begin());
      }
    }
    for (const auto& [rank, sides] : ranks) {
      if (!sides[1].empty()) report.leave_open(remark::MissingRank{rank, Side::kReference});
    }
    return pairs;
  }
  // A script may run the port several times against one reference.
  for (size_t index = 0; index < candidates.size(); ++index)
    pairs.emplace_back(references[std::min(index, references.size() - 1)], candidates[index]);
  if (references.size() > candidates.size())
    report.leave_open(remark::FewerProcesses{references.size(), candidates.size()});
  return pairs;
}

void merge(Report part, Report& report) {
  append(report.findings, part.findings);
  append(report.warnings, part.warnings);
  append(report.layers, part.layers);
  append(report.outputs, part.outputs);
  append(report.notes, part.notes);
  append(report.left_out, part.left_out);
  append(report.doubts, part.doubts);
  if (!report.sensitivity) report.sensitivity = std::move(part.sensitivity);
  report.obligations.agree += part.obligations.agree;
  report.obligations.differ += part.obligations.differ;
  report.obligations.open += part.obligations.open;
  if (report.differences.empty()) report.differences = std::move(part.differences);
}

void drop_received_faults(Report& report) {
  const auto is_received = [](const Finding& finding) {
    return finding.is_collective && !finding.explanation.proof;
  };
  std::ranges::stable_sort(report.findings, {}, [](const Finding& finding) { return finding.place.run; });
  const auto source = std::ranges::find_if_not(report.findings, is_received);
  const int64_t from_run = source == report.findings.end() ? INT64_MAX : source->place.run;
  std::erase_if(report.findings, [&](const Finding& finding) {
    if (!is_received(finding) || finding.place.run < from_run) return false;
    report.notes.emplace_back(remark::Received{finding.place.rank.value_or(0), finding.op});
    for (Layer& layer : report.layers) {
      if (layer.place.rank != finding.place.rank ||
          std::ranges::count(finding.layers, layer.place.module) == 0)
        continue;
      layer.at_fault = false;
      layer.own_error = NAN;
    }
    return true;
  });
  // The ranks that receive a fault would add that their outputs are off for no reason.
  const size_t received = std::erase_if(report.doubts, [&](const remark::Any& doubt) {
    const auto* value = std::get_if<remark::OpenValue>(&doubt);
    return !report.findings.empty() && value != nullptr && value->reason == remark::OpenValue::kOff &&
           value->rank;
  });
  report.obligations.open -= received;
  report.obligations.differ += received;
}

}  // namespace layerdiff
