#pragma once

#include "recorder/reader.h"

namespace layerdiff::ggml {

bool is_runtimes(const ProcessTrace& trace);

void open_nodes(ProcessTrace& trace);

}  // namespace layerdiff::ggml
