#pragma once

#include <stdexcept>

namespace layerdiff {

// A failure whose message is meant for the user.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Bytes of a trace that do not say what the format allows.
struct DamagedTrace : Error {
  using Error::Error;
};

}  // namespace layerdiff
