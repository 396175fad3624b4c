// An input of the fuzzer is a Prefix and then either one payload, or records followed by a chunk file.
#pragma once

#include <cstdint>

#include "recorder/codec.h"

namespace layerdiff {

struct [[gnu::packed]] Prefix {
  uint8_t is_trace;  // by its lowest bit
  Codec codec;       // of the payload
  uint16_t size;     // of the payload's contents, or of the records
};

}  // namespace layerdiff
