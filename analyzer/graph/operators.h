// What the analyzer knows about ATen's operators.
#pragma once

#include <string>

#include "common/one_of.h"
#include "recorder/records.h"

namespace layerdiff {

struct OperatorKind {
  // One name for all the spellings of a computation: conv2d and _convolution are both "convolution".
  std::string family;
  bool copies = false;         // moves or casts values and computes none
  bool commutes = false;       // in its first two arguments
  bool discontinuous = false;  // rounding in its input can change its result by any amount
  bool uninitialised = false;  // its result holds whatever the program later writes there
  bool collective = false;     // its result comes from other ranks too
  bool replayable = false;     // a pure function of tensors, safe to run from an untrusted trace
};

OperatorKind kind_of(const Schema& schema);

const Value* find_argument(const Schema& schema, const Operator& op, std::string_view name);
bool is_in_training_mode(const Schema& schema, const Operator& op);
bool is_random(const Schema& schema, const Operator& op);

// By its name alone, as for tensors that no module declares.
bool is_weight_argument(std::string_view name);
// Has no effect on values in inference.
bool is_inert_argument(std::string_view name);

}  // namespace layerdiff
