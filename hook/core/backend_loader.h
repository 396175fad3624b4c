#pragma once

#include <string>

#include "hook/backend_api.h"

namespace layerdiff {

struct LoadedBackend {
  OpenBackend open = nullptr;
  std::string libtorch_key;
};

// Loads the backend that was built for the LibTorch in this process. Throws Error with the way out.
LoadedBackend open_backend();

}  // namespace layerdiff
