// Traces of several processes: which are compared with which, and how their reports become one.
#pragma once

#include "analyzer/compare/report.h"
#include "analyzer/graph/load.h"

namespace layerdiff {

// By rank where both sides have ranks, and otherwise in order. Adds a doubt for a process that is left over.
std::vector<std::pair<std::shared_ptr<Program>, std::shared_ptr<Program>>> pair_processes(
    const Programs& references, const Programs& candidates, Report& report);

void merge(Report part, Report& report);

// A difference that arrives through a collective is a finding only if no rank has one that could cause it.
void drop_received_faults(Report& report);

}  // namespace layerdiff
