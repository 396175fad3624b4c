#pragma once

#include <string>
#include <vector>

#include "analyzer/system/terminal.h"

namespace layerdiff {

using Row = std::vector<std::string>;

// Left-aligned columns, three spaces apart, with every cell made printable. A row's last cell does not widen
// its column. `tones` has one for each row, or is empty.
std::string to_table(std::vector<Row> rows, const std::vector<Tone>& tones = {});

}  // namespace layerdiff
