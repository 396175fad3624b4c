// The file that holds a sketch. docs/sketch-format.md specifies it.
#pragma once

#include "recorder/codec.h"
#include "recorder/reader.h"

namespace layerdiff {

constexpr uint32_t kSketchVersion = 1;

// By the mark at either end, so that a damaged one is still known for what it is.
bool is_sketch(const std::filesystem::path& path);

// Throws Error, with the cause, unless the whole file is intact.
std::vector<ProcessTrace> read_sketch(const std::filesystem::path& path);

class SketchWriter {
 public:
  SketchWriter();

  std::vector<std::byte> frame_of(Bytes contents, DType dtype);
  // The records of a sub-trace, these digests, and the frames of the contents that are kept.
  void add_process(const std::filesystem::path& directory, const std::vector<Digest>& digests, Bytes frames);

  std::vector<std::byte> finish() &&;

 private:
  Compressor compressor_;
  std::vector<std::byte> file_;
};

}  // namespace layerdiff
