#pragma once

#include <exception>
#include <string>

namespace layerdiff {

// No exception may cross into Python. Returns the message of one, valid until the thread's next, or null.
const char* failure_of(const auto& action) noexcept {
  thread_local std::string message;
  try {
    action();
    return nullptr;
  } catch (const std::exception& failure) {
    message = failure.what();
    return message.c_str();
  }
}

}  // namespace layerdiff
