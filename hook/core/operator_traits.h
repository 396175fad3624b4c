// What an operator does to its tensors, where its schema does not say it all.
#pragma once

#include "hook/backend_api.h"
#include "recorder/records.h"

namespace layerdiff {

struct OperatorTraits {
  Schema schema;
  std::vector<bool> is_weight;  // by argument
  bool writes = false;
  bool leaves_uninitialised = false;
  bool depends_on_settings = false;
};

OperatorTraits classify(const LiveSchema& schema);

// The part of the first argument that an indexed write can change: the box around its indices.
Geometry written_region(const Schema& schema, std::span<const LiveValue> arguments);

}  // namespace layerdiff
