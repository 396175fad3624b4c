#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "../fault_suite/port/faults.h"
#include "checkpoint.h"

namespace ports {

using Tokens = std::vector<int64_t>;
using OnToken = std::function<void(int64_t token, float logit)>;

constexpr int64_t kContext = 64;

// Greedy generation. A fault's site is its layer's number, or the root for one outside the layers.
void complete_with_gpt2(const Checkpoint& checkpoint, const port::Site& site, const Tokens& prompt, int count,
                        const OnToken& emit);
void complete_with_llama(const Checkpoint& checkpoint, const port::Site& site, const Tokens& prompt,
                         int count, const OnToken& emit);

}  // namespace ports
