#pragma once

#include <cstddef>
#include <functional>

namespace layerdiff {

// Calls task(0) to task(count - 1) on all the cores that the process may use, and rethrows a task's
// exception. Inside a task, or while another thread's call runs, it uses only the calling thread.
void parallel_for(size_t count, const std::function<void(size_t)>& task);

}  // namespace layerdiff
