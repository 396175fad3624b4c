#pragma once

#include "recorder/reader.h"

namespace layerdiff {

// "file:line" in the user's own code, or failing that a function's name. Empty if neither is known.
std::string source_location(const ProcessTrace& trace, SiteId site);

}  // namespace layerdiff
