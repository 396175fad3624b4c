// What an operator does to its tensors, where its schema does not say it all.
#pragma once

#include "hook/backend_api.h"
#include "recorder/records.h"

namespace layerdiff {

// When the values that an operator writes are there.
enum class Completion : uint8_t { kOnReturn, kWithItsWork, kAfterWait };

struct OperatorTraits {
  Schema schema;
  std::vector<bool> is_weight;  // by argument
  bool writes = false;
  std::vector<size_t> silently_written;  // arguments that it may write without saying so
  std::optional<size_t> silent_if;       // the switch that this depends on
  bool leaves_uninitialised = false;
  bool depends_on_settings = false;
  Completion completion = Completion::kOnReturn;
  bool is_wait = false;  // it returns its argument, whose values have then arrived
};

// A view of a tensor that is recorded as its dense value is a new tensor, so there `has_views` is false.
OperatorTraits classify(LiveSchema schema, bool has_views);

// The part of the first argument that an indexed write can change: the box around its indices.
Geometry written_region(const Schema& schema, std::span<const LiveValue> arguments);

}  // namespace layerdiff
