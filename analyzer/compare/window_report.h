// Joins the reports of windows, and decides whether each can stand without the runs before it.
#pragma once

#include "analyzer/compare/report.h"
#include "analyzer/judge/assessment.h"

namespace layerdiff {

// What a window's result may owe to its being a window.
struct WindowFacts {
  bool is_first = false;
  bool has_state = false;              // so a difference may reach an obligation only in a later window
  bool settled_run_differs = false;    // so it carries on a fault, or lacks what came before
  bool reads_earlier_results = false;  // that have no link here
};

WindowFacts facts_of(const Assessment& assessment);

// False if the part cannot be trusted.
bool add_window(Report part, const WindowFacts& facts, const std::set<Cause>& allowed, Report& report);

}  // namespace layerdiff
