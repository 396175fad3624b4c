// The shim defines dlsym, since a host may look a runtime's functions up and never link them.
#pragma once

#include <atomic>

namespace layerdiff {

using Lookup = void* (*)(void* library, const char* name);

Lookup real_lookup();
bool is_same_name(const char* a, const char* b);

// Each is null for a name that is not its runtime's.
Lookup onnx_lookup(const char* name);
Lookup ggml_lookup(const char* name);

// For such a lookup. The first definition that is found goes into `real`, and `own` stands for it.
void* stand_in_for(void* library, const char* name, std::atomic<void*>& real, void* own);

// What the caller would have reached without the shim, or null.
void* definition_for(const void* caller, const char* name);

}  // namespace layerdiff
