#pragma once

#include <torch/library.h>

#include "faults.h"

namespace port {

// Replaces the CPU kernels that the faults name with ones that go wrong from a given call on, for as long as
// the result lives.
torch::Library install_wrong_kernels(const Site& root);

}  // namespace port
