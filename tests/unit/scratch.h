#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>

#include "recorder/directory.h"
#include "recorder/reader.h"

namespace layerdiff {

// A trace directory that is removed after the test.
class TraceTest : public testing::Test {
 protected:
  ~TraceTest() override {
    std::error_code ignored;
    std::filesystem::remove_all(trace_, ignored);
  }

  const std::filesystem::path& trace() const { return trace_; }
  ProcessTrace read_back() const { return read_process(process_directories(trace_).at(0)); }

 private:
  std::filesystem::path trace_ = testing::TempDir() + "layerdiff-test-" + std::to_string(getpid());
};

}  // namespace layerdiff
